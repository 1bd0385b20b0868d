//! Three kinds of machine, written out as their /sys and /proc.

use std::fs;

use super::*;
use crate::host::host_fs::fake;

/// Every label, as `NAME` or `NAME=VALUE` without NFD's domain.
fn labels(machine: &Hardware, disabled: &[&str]) -> Vec<String> {
    let all = machine.read(disabled).into_iter().flat_map(|(_, labels)| labels.unwrap());
    let short = |(key, value)| {
        format!("{key}={value}").replace("feature.node.kubernetes.io/", "").replace("=true", "")
    };
    let mut labels: Vec<String> = all.map(short).collect();
    labels.sort();
    labels
}

#[track_caller]
fn assert_labels(machine: &Hardware, expected: &str) {
    let mut expected: Vec<&str> = expected.split_whitespace().collect();
    expected.sort_unstable();
    assert_eq!(labels(machine, &[]), expected);
}

fn words(text: &[u8; 12]) -> [u32; 3] {
    [0, 4, 8].map(|at| u32::from_le_bytes(text[at..at + 4].try_into().unwrap()))
}

fn cpuid(vendor: &[u8; 12], version: u32, features: u32, extended: u32) -> Cpuid {
    let [b, d, c] = words(vendor);
    let [k, v, m] = words(b"KVMKVMKVM\0\0\0");
    let leaves = [
        ((0, 0), [7, b, c, d]),
        ((1, 0), [version, 0, features, 1 << 26]),
        ((7, 0), [0, extended, 0, 0]),
        ((0x4000_0000, 0), [0, k, v, m]),
    ];
    Cpuid { leaves: leaves.into(), unusable: None }
}

#[test]
fn a_gpu_server() {
    let (host, folder) = fake(&[
        ("proc/sys/kernel/osrelease", "5.14.0-427.el9.x86_64\n"),
        (
            "boot/config-5.14.0-427.el9.x86_64",
            "CONFIG_NO_HZ_FULL=y\n# CONFIG_PREEMPT is not set\nCONFIG_NO_HZ=y\n",
        ),
        ("etc/os-release", "ID=\"rhel\"\nVERSION_ID=\"9.4\"\n"),
        ("sys/fs/selinux/enforce", "1"),
        ("sys/devices/system/cpu/online", "0-1"),
        ("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0,64\n"),
        ("sys/devices/system/cpu/intel_pstate/status", "active\n"),
        ("sys/devices/system/cpu/intel_pstate/no_turbo", "0\n"),
        ("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "performance\n"),
        ("sys/bus/node/devices/node0/x", ""),
        ("sys/bus/node/devices/node1/x", ""),
        ("sys/bus/nd/devices/dax0.0/devtype", "nd_dax\n"),
        ("sys/bus/pci/devices/gpu/class", "0x030200\n"),
        ("sys/bus/pci/devices/gpu/vendor", "0x10de\n"),
        ("sys/bus/pci/devices/gpu/sriov_totalvfs", "16\n"),
        ("sys/bus/pci/devices/nic/class", "0x020000\n"),
        ("sys/bus/pci/devices/nic/vendor", "0x15b3\n"),
        ("sys/bus/pci/devices/nic/net/eth0/x", ""),
        ("sys/bus/pci/devices/nic/sriov_totalvfs", "8\n"),
        ("sys/bus/pci/devices/nic/sriov_numvfs", "0\n"),
        ("sys/block/nvme0n1/queue/rotational", "0\n"),
        ("sys/class/dmi/id/sys_vendor", "Dell Inc.\n"),
        ("sys/class/dmi/id/product_name", "PowerEdge XE9680\n"),
    ]);
    let machine =
        Hardware::of(host, Some(cpuid(b"GenuineIntel", 0x806f8, 1 << 25 | 1 << 28, 1 << 16)));
    assert_labels(
        &machine,
        "cpu-cpuid.AESNI cpu-cpuid.AVX cpu-cpuid.AVX512F cpu-cpuid.X86_64_V1 \
         cpu-hardware_multithreading
         cpu-model.vendor_id=Intel cpu-model.family=6 cpu-model.id=143 cpu-model.hypervisor=none
         cpu-pstate.status=active cpu-pstate.turbo cpu-pstate.scaling_governor=performance
         kernel-version.full=5.14.0-427.el9.x86_64 kernel-version.major=5 kernel-version.minor=14
         kernel-version.revision=0 kernel-selinux.enabled kernel-config.NO_HZ \
         kernel-config.NO_HZ_FULL
         memory-numa memory-nv.present memory-nv.dax network-sriov.capable rdma.capable
         pci-0302_10de.present pci-0302_10de.sriov.capable storage-nonrotationaldisk
         system-os_release.ID=rhel system-os_release.VERSION_ID=9.4 \
         system-os_release.VERSION_ID.major=9
         system-os_release.VERSION_ID.minor=4 hostlet.dev/dmi.vendor=Dell_Inc
         hostlet.dev/dmi.product=PowerEdge_XE9680 hostlet.dev/virtualization=none",
    );
    assert!(!labels(&machine, &["pci"]).iter().any(|label| label.starts_with("pci")));

    let class = folder.path().join("sys/bus/pci/devices/gpu/class");
    fs::remove_file(&class).and_then(|()| fs::create_dir(&class)).unwrap();
    let failed: Vec<_> = machine
        .read(&[])
        .into_iter()
        .filter(|(_, labels)| labels.is_err())
        .map(|source| source.0)
        .collect();
    assert_eq!(failed, ["pci"]);
}

#[test]
fn a_cloud_vm() {
    let product = format!("(Ünïcode) {}", "x".repeat(100));
    let (host, _folder) = fake(&[
        ("proc/sys/kernel/osrelease", "5.15.167.4-cloud\n"),
        ("proc/swaps", "Filename Type Size\n/swap file 1024\n"),
        ("usr/lib/os-release", "ID=centos\nVERSION_ID=\"7 (Core)\"\n"),
        ("sys/devices/system/cpu/smt/active", "0\n"),
        ("sys/block/vda/queue/rotational", "1\n"),
        ("sys/class/dmi/id/sys_vendor", "---\n"),
        ("sys/class/dmi/id/product_name", &product),
    ]);
    let cpuid =
        Cpuid { unusable: Some("AVX512"), ..cpuid(b"AuthenticAMD", 0xa0_0f11, 1 << 31, 1 << 16) };
    let expected = format!(
        "cpu-cpuid.HYPERVISOR cpu-cpuid.X86_64_V1 cpu-hardware_multithreading=false \
         cpu-model.vendor_id=AMD
         cpu-model.family=25 cpu-model.id=1 cpu-model.hypervisor=kvm \
         kernel-version.full=5.15.167.4-cloud
         memory-swap system-os_release.ID=centos system-os_release.VERSION_ID=7__Core
         hostlet.dev/dmi.product=n_code__{} hostlet.dev/virtualization=kvm",
        "x".repeat(55)
    );
    assert_labels(&Hardware::of(host, Some(cpuid)), &expected);
}

#[test]
fn an_arm_board() {
    let (host, _folder) = fake(&[
        ("proc/sys/kernel/osrelease", "5.4.51-v8+\n"),
        ("proc/cpuinfo", "processor\t: 0\nFeatures\t: fp asimd crc32\n"),
        ("sys/devices/system/cpu/cpu0/regs/identification/midr_el1", "0x00000000410fd083\n"),
        ("sys/bus/usb/devices/1-1/bDeviceClass", "00\n"),
        ("sys/bus/usb/devices/1-1/idVendor", "1a6e\n"),
        ("sys/bus/usb/devices/1-1/idProduct", "089a\n"),
        ("sys/bus/usb/devices/1-1/1-1:1.0/bInterfaceClass", "fe\n"),
        ("sys/bus/usb/devices/usb1/bDeviceClass", "09\n"),
    ]);
    assert_labels(
        &Hardware::of(host, None),
        "cpu-cpuid.FP cpu-cpuid.ASIMD cpu-cpuid.CRC32 cpu-hardware_multithreading=false \
         cpu-model.vendor_id=ARM
         cpu-model.family=15 cpu-model.id=53379 kernel-version.full=5.4.51-v8 \
         kernel-version.major=5
         kernel-version.minor=4 kernel-version.revision=51 usb-fe_1a6e_089a.present \
         hostlet.dev/virtualization=none",
    );
}
