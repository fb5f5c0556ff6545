//! Ends the program with a message, in place of SIGILL, on an x86-64 processor that lacks
//! instructions which it was built for. A checkout builds for the machine that it is on, and a
//! cluster's nodes may be older.
//!
//! Any compiled code may use those instructions, and `is_x86_feature_detected!` takes them for
//! granted. So the check is in assembly, and runs before `main` and before ggml's constructors.

use super::ffi;
use std::ffi::{CStr, c_char, c_int};
use std::mem::offset_of;

/// The exit code for a machine that is at fault.
const BROKE: i32 = 4;

static OPENING: Text = Text::of(c"error: this processor lacks");
static CLOSING: Text = Text::of(
    c", which this refract was built for; build it on this machine, or for the oldest one that \
      will run it, as with RUSTFLAGS='-C target-cpu=x86-64-v3'\n",
);

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array.00101"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static AT_START: unsafe extern "C" fn() = check;

/// A constant C string without `%`, so that it can serve as a format.
#[repr(transparent)]
struct Text(*const c_char);

// SAFETY: it points to a constant.
unsafe impl Sync for Text {}

impl Text {
    const fn of(text: &'static CStr) -> Self {
        Self(text.as_ptr())
    }
}

/// An extension of the instruction set.
#[repr(C)]
struct Feature {
    /// With a space before it.
    name: Text,
    /// Nonzero if the Rust code may use it.
    in_rust: u32,
    /// Says whether ggml's kernels use it. They may have been built for more than the Rust code.
    in_ggml: unsafe extern "C" fn() -> c_int,
    word: Word,
    bit: u32,
    /// The bits of XCR0 by which the system promises to save the registers that it needs.
    registers: u32,
}

/// One of the words in which `cpuid` announces features.
#[repr(C)]
struct Word {
    leaf: u32,
    subleaf: u32,
    /// 0 to 3, for EAX, EBX, ECX and EDX.
    register: u32,
}

const fn word(leaf: u32, subleaf: u32, register: u32) -> Word {
    Word {
        leaf,
        subleaf,
        register,
    }
}

const LEAF_1_ECX: Word = word(1, 0, 2);
const LEAF_7_EBX: Word = word(7, 0, 1);
const LEAF_7_ECX: Word = word(7, 0, 2);
const LEAF_7_EDX: Word = word(7, 0, 3);
const LEAF_7_1_EAX: Word = word(7, 1, 0);
const LEAF_7_1_EDX: Word = word(7, 1, 3);
const EXTENDED_ECX: Word = word(0x8000_0001, 0, 2);

/// In `LEAF_1_ECX`: whether XCR0 can be read.
const OSXSAVE_BIT: u32 = 27;

const PLAIN: u32 = 0;
const YMM: u32 = 0b110;
const ZMM: u32 = 0b1110_0110;
const TILES: u32 = 0b11 << 17;

/// For a feature of which ggml says nothing.
#[unsafe(naked)]
unsafe extern "C" fn unstated() -> c_int {
    std::arch::naked_asm!("xor eax, eax", "ret")
}

macro_rules! features {
    ($($name:literal: $word:ident $bit:literal, $registers:ident, $in_ggml:path;)*) => {
        const FEATURE_COUNT: usize = [$($name),*].len();

        static FEATURES: [Feature; FEATURE_COUNT] = [$(Feature {
            name: Text(concat!(" ", $name, "\0").as_ptr().cast()),
            in_rust: cfg!(target_feature = $name) as u32,
            in_ggml: $in_ggml,
            word: $word,
            bit: $bit,
            registers: $registers,
        }),*];
    };
}

// All that a compiler or a library here may emit. Those for system code and for random numbers are
// left out: hypervisors hide them on processors that run refract well.
features! {
    "sse3": LEAF_1_ECX 0, PLAIN, ffi::ggml_cpu_has_sse3;
    "pclmulqdq": LEAF_1_ECX 1, PLAIN, unstated;
    "ssse3": LEAF_1_ECX 9, PLAIN, ffi::ggml_cpu_has_ssse3;
    "fma": LEAF_1_ECX 12, YMM, ffi::ggml_cpu_has_fma;
    "cmpxchg16b": LEAF_1_ECX 13, PLAIN, unstated;
    "sse4.1": LEAF_1_ECX 19, PLAIN, unstated;
    "sse4.2": LEAF_1_ECX 20, PLAIN, unstated;
    "movbe": LEAF_1_ECX 22, PLAIN, unstated;
    "popcnt": LEAF_1_ECX 23, PLAIN, unstated;
    "aes": LEAF_1_ECX 25, PLAIN, unstated;
    "avx": LEAF_1_ECX 28, YMM, ffi::ggml_cpu_has_avx;
    "f16c": LEAF_1_ECX 29, YMM, ffi::ggml_cpu_has_f16c;
    "lzcnt": EXTENDED_ECX 5, PLAIN, unstated;
    "sse4a": EXTENDED_ECX 6, PLAIN, unstated;
    "tbm": EXTENDED_ECX 21, PLAIN, unstated;
    "bmi1": LEAF_7_EBX 3, PLAIN, unstated;
    "avx2": LEAF_7_EBX 5, YMM, ffi::ggml_cpu_has_avx2;
    "bmi2": LEAF_7_EBX 8, PLAIN, ffi::ggml_cpu_has_bmi2;
    "avx512f": LEAF_7_EBX 16, ZMM, ffi::ggml_cpu_has_avx512;
    "avx512dq": LEAF_7_EBX 17, ZMM, unstated;
    "adx": LEAF_7_EBX 19, PLAIN, unstated;
    "avx512ifma": LEAF_7_EBX 21, ZMM, unstated;
    "avx512cd": LEAF_7_EBX 28, ZMM, unstated;
    "sha": LEAF_7_EBX 29, PLAIN, unstated;
    "avx512bw": LEAF_7_EBX 30, ZMM, unstated;
    "avx512vl": LEAF_7_EBX 31, ZMM, unstated;
    "avx512vbmi": LEAF_7_ECX 1, ZMM, ffi::ggml_cpu_has_avx512_vbmi;
    "avx512vbmi2": LEAF_7_ECX 6, ZMM, unstated;
    "gfni": LEAF_7_ECX 8, PLAIN, unstated;
    "vaes": LEAF_7_ECX 9, YMM, unstated;
    "vpclmulqdq": LEAF_7_ECX 10, YMM, unstated;
    "avx512vnni": LEAF_7_ECX 11, ZMM, ffi::ggml_cpu_has_avx512_vnni;
    "avx512bitalg": LEAF_7_ECX 12, ZMM, unstated;
    "avx512vpopcntdq": LEAF_7_ECX 14, ZMM, unstated;
    "avx512vp2intersect": LEAF_7_EDX 8, ZMM, unstated;
    "avx512fp16": LEAF_7_EDX 23, ZMM, unstated;
    "amx-int8": LEAF_7_EDX 25, TILES, ffi::ggml_cpu_has_amx_int8;
    "sha512": LEAF_7_1_EAX 0, YMM, unstated;
    "avxvnni": LEAF_7_1_EAX 4, YMM, ffi::ggml_cpu_has_avx_vnni;
    "avx512bf16": LEAF_7_1_EAX 5, ZMM, ffi::ggml_cpu_has_avx512_bf16;
    "avxifma": LEAF_7_1_EAX 23, YMM, unstated;
    "avxvnniint8": LEAF_7_1_EDX 4, YMM, unstated;
    "avxneconvert": LEAF_7_1_EDX 5, YMM, unstated;
    "avxvnniint16": LEAF_7_1_EDX 10, YMM, unstated;
}

unsafe extern "C" {
    fn dprintf(descriptor: c_int, format: *const c_char, ...) -> c_int;
}

/// Names every feature that is needed and lacking on stderr, and then exits. Returns if there is
/// none.
#[unsafe(naked)]
unsafe extern "C" fn check() {
    std::arch::naked_asm!(
        // r12 is the feature at hand, r13 the number that are lacking, and r14 holds XCR0.
        "push rbx", "push r12", "push r13", "push r14", "sub rsp, 24",
        "lea r12, [rip + {features}]",
        "xor r13d, r13d",
        "xor r14d, r14d",
        "mov eax, 1", "cpuid", "bt ecx, {osxsave}", "jnc 2f",
        "xor ecx, ecx", "xgetbv", "mov r14d, eax",

        // Is it needed?
        "2:",
        "call qword ptr [r12 + {in_ggml}]",
        "or eax, [r12 + {in_rust}]", "jz 5f",

        // Does the system save its registers?
        "mov eax, r14d", "not eax", "test eax, [r12 + {registers}]", "jnz 3f",
        // Does the processor have its leaf? The first leaf of each range gives the last.
        "mov eax, [r12 + {leaf}]", "and eax, 0x80000000", "cpuid",
        "cmp eax, [r12 + {leaf}]", "jb 3f",
        // Is its bit set?
        "mov eax, [r12 + {leaf}]", "mov ecx, [r12 + {subleaf}]", "cpuid",
        "mov [rsp], eax", "mov [rsp + 4], ebx", "mov [rsp + 8], ecx", "mov [rsp + 12], edx",
        "mov eax, [r12 + {register}]", "mov eax, [rsp + 4 * rax]",
        "mov ecx, [r12 + {bit}]", "bt eax, ecx", "jc 5f",

        // It is lacking. The first such feature opens the message.
        "3:",
        "test r13d, r13d", "jnz 4f",
        "mov edi, 2", "mov rsi, [rip + {opening}]", "xor eax, eax", "call {dprintf}",
        "4:",
        "mov edi, 2", "mov rsi, [r12 + {name}]", "xor eax, eax", "call {dprintf}",
        "inc r13d",

        // On to the next.
        "5:",
        "add r12, {stride}",
        "lea rax, [rip + {features} + {count} * {stride}]", "cmp r12, rax", "jb 2b",

        "test r13d, r13d", "jz 6f",
        "mov edi, 2", "mov rsi, [rip + {closing}]", "xor eax, eax", "call {dprintf}",
        "mov edi, {broke}", "call {exit}",
        "6:",
        "add rsp, 24", "pop r14", "pop r13", "pop r12", "pop rbx", "ret",

        features = sym FEATURES,
        count = const FEATURE_COUNT,
        stride = const size_of::<Feature>(),
        name = const offset_of!(Feature, name),
        in_rust = const offset_of!(Feature, in_rust),
        in_ggml = const offset_of!(Feature, in_ggml),
        leaf = const offset_of!(Feature, word.leaf),
        subleaf = const offset_of!(Feature, word.subleaf),
        register = const offset_of!(Feature, word.register),
        bit = const offset_of!(Feature, bit),
        registers = const offset_of!(Feature, registers),
        osxsave = const OSXSAVE_BIT,
        opening = sym OPENING,
        closing = sym CLOSING,
        broke = const BROKE,
        dprintf = sym dprintf,
        exit = sym libc::_exit,
    )
}
