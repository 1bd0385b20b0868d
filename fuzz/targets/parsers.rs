//! The first byte picks a parser. The rest replaces part of its sample, so no corpus is needed.

#![no_main]

#[path = "../../tests/offline/parsers.rs"]
mod parsers;

libfuzzer_sys::fuzz_target!(|input: (u8, u8, u8, &str)| {
    let (parser, start, length, text) = input;
    let (sample, parse) = parsers::PARSERS[usize::from(parser) % parsers::PARSERS.len()];
    let start = usize::from(start).min(sample.len());
    let end = (start + usize::from(length)).min(sample.len());
    parse(&[&sample[..start], text, &sample[end..]].concat());
});
