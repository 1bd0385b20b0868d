//! What the CPUID instruction says. NFD's flags are not those of /proc/cpuinfo.

use std::collections::{BTreeMap, BTreeSet};

use super::found::Found;

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;
const HYPERVISOR: u32 = 0x4000_0000;
const EXTENDED: u32 = 0x8000_0000;

struct Register {
    leaf: u32,
    subleaf: u32,
    index: usize,
    /// Each flag's bit and name.
    flags: &'static [(u8, &'static str)],
}

#[rustfmt::skip]
const FLAGS: &[Register] = &[
    Register { leaf: 1, subleaf: 0, index: ECX, flags: &[
        (0, "SSE3"), (5, "VMX"), (9, "SSSE3"), (12, "FMA3"), (13, "CX16"), (19, "SSE4"),
        (20, "SSE42"), (22, "MOVBE"), (23, "POPCNT"), (25, "AESNI"), (26, "XSAVE"), (27, "OSXSAVE"),
        (28, "AVX"), (29, "F16C"), (31, "HYPERVISOR"),
    ] },
    Register { leaf: 1, subleaf: 0, index: EDX, flags: &[
        (0, "X87"), (8, "CMPXCHG8"), (11, "SYSEE"), (24, "FXSR"), (25, "FXSROPT"), (26, "SSE2"),
    ] },
    Register { leaf: 7, subleaf: 0, index: EBX, flags: &[
        (2, "SGX"), (3, "BMI1"), (4, "HLE"), (5, "AVX2"), (8, "BMI2"), (11, "RTM"), (14, "MPX"),
        (16, "AVX512F"), (17, "AVX512DQ"), (19, "ADX"), (21, "AVX512IFMA"), (26, "AVX512PF"),
        (27, "AVX512ER"), (28, "AVX512CD"), (29, "SHA"), (30, "AVX512BW"), (31, "AVX512VL"),
    ] },
    Register { leaf: 7, subleaf: 0, index: ECX, flags: &[
        (1, "AVX512VBMI"), (5, "WAITPKG"), (6, "AVX512VBMI2"), (7, "CETSS"), (8, "GFNI"),
        (9, "VAES"), (10, "VPCLMULQDQ"), (11, "AVX512VNNI"), (12, "AVX512BITALG"), (13, "TME"),
        (14, "AVX512VPOPCNTDQ"), (23, "KEYLOCKER"), (25, "CLDEMOTE"), (27, "MOVDIRI"),
        (28, "MOVDIR64B"), (29, "ENQCMD"),
    ] },
    Register { leaf: 7, subleaf: 0, index: EDX, flags: &[
        (4, "FSRM"), (8, "AVX512VP2INTERSECT"), (9, "SRBDS_CTRL"), (10, "MD_CLEAR"),
        (11, "RTM_ALWAYS_ABORT"), (14, "SERIALIZE"), (15, "HYBRID_CPU"), (16, "TSXLDTRK"),
        (18, "PCONFIG"), (20, "CETIBT"), (22, "AMXBF16"), (23, "AVX512FP16"), (24, "AMXTILE"),
        (25, "AMXINT8"), (26, "IBPB"), (27, "STIBP"), (28, "FLUSH_L1D"), (29, "IA32_ARCH_CAP"),
        (30, "IA32_CORE_CAP"), (31, "SPEC_CTRL_SSBD"),
    ] },
    Register { leaf: 7, subleaf: 1, index: EAX, flags: &[
        (4, "AVXVNNI"), (5, "AVX512BF16"), (7, "CMPCCXADD"), (10, "MOVSB_ZL"), (11, "STOSB_SHORT"),
        (12, "CMPSB_SCADBS_SHORT"), (19, "WRMSRNS"), (21, "AMXFP16"), (22, "HRESET"),
        (23, "AVXIFMA"), (26, "LAM"), (27, "MSRLIST"),
    ] },
    Register { leaf: 7, subleaf: 1, index: EDX, flags: &[
        (4, "AVXVNNIINT8"), (5, "AVXNECONVERT"), (8, "AMXCOMPLEX"), (10, "AVXVNNIINT16"),
        (14, "PREFETCHI"), (19, "AVX10"), (21, "APX_F"),
    ] },
    Register { leaf: 7, subleaf: 2, index: EDX, flags: &[
        (0, "PSFD"), (1, "IDPRED_CTRL"), (2, "RRSBA_CTRL"), (4, "BHI_CTRL"), (5, "MCDT_NO"),
    ] },
    Register { leaf: 0xd, subleaf: 1, index: EAX, flags: &[
        (0, "XSAVEOPT"), (1, "XSAVEC"), (2, "XGETBV1"), (3, "XSAVES"),
    ] },
    Register { leaf: EXTENDED + 1, subleaf: 0, index: ECX, flags: &[
        (0, "LAHF"), (2, "SVM"), (5, "LZCNT"), (6, "SSE4A"), (10, "IBS"), (11, "XOP"), (16, "FMA4"),
        (21, "TBM"), (22, "TOPEXT"),
    ] },
    Register { leaf: EXTENDED + 1, subleaf: 0, index: EDX, flags: &[
        (11, "SYSCALL"), (30, "AMD3DNOWEXT"), (31, "AMD3DNOW"),
    ] },
    Register { leaf: EXTENDED + 8, subleaf: 0, index: EBX, flags: &[
        (0, "CLZERO"), (3, "INVLPGB"), (4, "RDPRU"), (8, "MCOMMIT"), (9, "WBNOINVD"), (12, "IBPB"),
        (13, "INT_WBINVD"), (14, "IBRS"), (15, "STIBP"), (17, "STIBP_ALWAYSON"),
        (18, "IBRS_PREFERRED"), (19, "IBRS_PROVIDES_SMP"), (20, "EFER_LMSLE_UNS"), (23, "PPIN"),
        (24, "SPEC_CTRL_SSBD"), (27, "CPPC"), (28, "PSFD"), (31, "BRS"),
    ] },
    Register { leaf: EXTENDED + 0xa, subleaf: 0, index: EDX, flags: &[
        (0, "SVMNP"), (1, "LBRVIRT"), (2, "SVML"), (3, "NRIPS"), (4, "TSCRATEMSR"),
        (5, "VMCBCLEAN"), (6, "SVMFBASID"), (7, "SVMDA"), (10, "SVMPF"), (12, "SVMPFT"),
    ] },
    Register { leaf: EXTENDED + 0x1f, subleaf: 0, index: EAX, flags: &[
        (0, "SME"), (1, "SEV"), (2, "MSR_PAGEFLUSH"), (3, "SEV_ES"), (4, "SEV_SNP"), (5, "VMPL"),
    ] },
];

/// NFD makes no label of these flags. Other labels depend on them.
const UNLABELLED: &[&str] = &[
    "SSE3", "SSSE3", "CX16", "SSE4", "SSE42", "POPCNT", "F16C", "SSE2", "SGX", "BMI1", "BMI2",
    "AVX10", "LZCNT",
];

/// What each level of the x86-64 psABI adds to the one before.
const LEVELS: [&[&str]; 4] = [
    &["SSE2"],
    &["CX16", "LAHF", "POPCNT", "SSE3", "SSE4", "SSE42", "SSSE3"],
    &["AVX", "AVX2", "BMI1", "BMI2", "F16C", "FMA3", "LZCNT", "MOVBE", "OSXSAVE"],
    &["AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL"],
];

/// The registers of the leaves that labels come from. They are read once, since in a virtual
/// machine each costs an exit.
#[derive(Debug, Default)]
pub struct Cpuid {
    pub leaves: BTreeMap<(u32, u32), [u32; 4]>,
    /// Flags that begin with this need registers that the kernel has not switched on.
    pub unusable: Option<&'static str>,
}

impl Cpuid {
    #[cfg(not(target_arch = "x86_64"))]
    pub fn native() -> Option<Self> {
        None
    }

    #[cfg(target_arch = "x86_64")]
    pub fn native() -> Option<Self> {
        let ask = |leaf, subleaf| {
            let answer = std::arch::x86_64::__cpuid_count(leaf, subleaf);
            [answer.eax, answer.ebx, answer.ecx, answer.edx]
        };
        let basic = 0..=ask(0, 0)[EAX];
        let extended = EXTENDED..=ask(EXTENDED, 0)[EAX];
        let others = [(0, 0), (0x12, 2), (0x21, 0), (0x24, 0), (HYPERVISOR, 0)];
        let mut wanted: BTreeSet<_> =
            FLAGS.iter().map(|row| (row.leaf, row.subleaf)).chain(others).collect();
        wanted.retain(|(leaf, _)| {
            basic.contains(leaf) || extended.contains(leaf) || *leaf == HYPERVISOR
        });
        let usable = [
            ("AVX", is_x86_feature_detected!("avx")),
            ("AVX512", is_x86_feature_detected!("avx512f")),
        ];
        Some(Self {
            leaves: wanted
                .into_iter()
                .map(|(leaf, subleaf)| ((leaf, subleaf), ask(leaf, subleaf)))
                .collect(),
            unusable: usable.into_iter().find(|(_, usable)| !usable).map(|(prefix, _)| prefix),
        })
    }

    fn register(&self, leaf: u32, subleaf: u32, register: usize) -> u32 {
        self.leaves.get(&(leaf, subleaf)).map_or(0, |registers| registers[register])
    }

    fn signature(&self, leaf: u32, order: [usize; 3]) -> String {
        let bytes = order.map(|register| self.register(leaf, 0, register).to_le_bytes());
        String::from_utf8_lossy(bytes.as_flattened()).trim_end_matches(['\0', ' ']).into()
    }

    /// Under systemd-detect-virt's name. `None` on bare metal.
    pub(super) fn hypervisor(&self) -> Option<&'static str> {
        let is_virtual = self.register(1, 0, ECX) >> 31 == 1;
        if !is_virtual {
            return None;
        }
        Some(match self.signature(HYPERVISOR, [EBX, ECX, EDX]).as_str() {
            "KVMKVMKVM" | "Linux KVM Hv" => "kvm",
            "TCGTCGTCGTCG" => "qemu",
            "Microsoft Hv" => "microsoft",
            "VMwareVMware" => "vmware",
            "XenVMMXenVMM" => "xen",
            "VBoxVBoxVBox" => "oracle",
            "bhyve bhyve" => "bhyve",
            _ => "unknown",
        })
    }

    fn flags(&self) -> BTreeSet<&'static str> {
        let mut flags = BTreeSet::new();
        for register in FLAGS {
            let bits = self.register(register.leaf, register.subleaf, register.index);
            let set = register.flags.iter().filter(|(bit, _)| bits >> bit & 1 == 1);
            flags.extend(set.map(|(_, name)| *name));
        }
        flags.retain(|flag| self.unusable.is_none_or(|prefix| !flag.starts_with(prefix)));
        flags
    }

    pub(super) fn describe(&self, found: &mut Found) {
        let flags = self.flags();
        for flag in flags.iter().filter(|flag| !UNLABELLED.contains(flag)) {
            found.flag(&format!("cpu-cpuid.{flag}"), true);
        }
        let levels =
            LEVELS.iter().take_while(|needs| needs.iter().all(|flag| flags.contains(flag)));
        for level in 1..=levels.count() {
            found.flag(&format!("cpu-cpuid.X86_64_V{level}"), true);
        }
        if flags.contains("AVX10") {
            found.set("cpu-cpuid.AVX10_VERSION", self.register(0x24, 0, EBX) & 0xff);
        }
        found.flag(
            "cpu-security.sgx.enabled",
            flags.contains("SGX") && self.register(0x12, 2, EAX) & 0xf == 1,
        );
        found.flag(
            "cpu-security.tdx.protected",
            self.signature(0x21, [EBX, EDX, ECX]) == "IntelTDX",
        );

        let vendor = match self.signature(0, [EBX, EDX, ECX]).as_str() {
            "GenuineIntel" => "Intel",
            "AuthenticAMD" => "AMD",
            "HygonGenuine" => "Hygon",
            "CentaurHauls" => "VIA",
            _ => "VendorUnknown",
        };
        let field = |shift: u32, mask: u32| self.register(1, 0, EAX) >> shift & mask;
        let family = field(8, 0xf);
        found.set("cpu-model.vendor_id", vendor);
        found.set("cpu-model.family", family + if family == 0xf { field(20, 0xff) } else { 0 });
        found.set(
            "cpu-model.id",
            field(4, 0xf) + if matches!(family, 6 | 0xf) { field(16, 0xf) << 4 } else { 0 },
        );
        found.set("cpu-model.hypervisor", self.hypervisor().unwrap_or("none"));
    }
}
