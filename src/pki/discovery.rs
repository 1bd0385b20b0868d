//! The signature by which `cluster-info` proves to a token's holder that the cluster knows it too.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ring::hmac;

use crate::model::token::Token;

/// The key of a token's signature in the ConfigMap.
pub fn signature_key(token: &Token) -> String {
    format!("jws-kubeconfig-{}", token.id())
}

fn key_and_message(token: &Token, header: &str, kubeconfig: &str) -> (hmac::Key, String) {
    (
        hmac::Key::new(hmac::HMAC_SHA256, token.secret().as_bytes()),
        format!("{header}.{}", BASE64.encode(kubeconfig)),
    )
}

/// A JWS with its content left out: `HEADER..SIGNATURE`.
pub fn sign(token: &Token, kubeconfig: &str) -> String {
    let header = BASE64.encode(format!(r#"{{"alg":"HS256","kid":"{}"}}"#, token.id()));
    let (key, message) = key_and_message(token, &header, kubeconfig);
    format!("{header}..{}", BASE64.encode(hmac::sign(&key, message.as_bytes())))
}

/// The header is signed but not obeyed: the algorithm is always HS256.
pub fn is_signed(token: &Token, kubeconfig: &str, jws: &str) -> bool {
    jws.split_once("..").is_some_and(|(header, tag)| {
        let (key, message) = key_and_message(token, header, kubeconfig);
        BASE64.decode(tag).is_ok_and(|tag| hmac::verify(&key, message.as_bytes(), &tag).is_ok())
    })
}

pub fn new_token() -> Option<Token> {
    let random: [u8; 32] = ring::rand::generate(&ring::rand::SystemRandom::new()).ok()?.expose();
    // 32 characters, so that each byte picks one without bias.
    let mut characters =
        random.iter().filter_map(|byte| char::from_digit(u32::from(byte % 32), 32));
    let id: String = characters.by_ref().take(Token::ID_LENGTH).collect();
    let secret: String = characters.take(Token::SECRET_LENGTH).collect();
    format!("{id}.{secret}").parse().ok()
}
