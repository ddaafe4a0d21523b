//! The instruction sets that there are kernels for.

use std::fmt;

/// An instruction set that this machine has. Only [`Isa::available`] makes one, so holding it is proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512 {
        vnni: bool,
    },
    #[cfg(target_arch = "x86_64")]
    Avx2 {
        vnni: bool,
    },
    Portable,
}

impl Isa {
    /// Those that this machine has, fastest first. The last is the portable one, which every machine has.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let vectorised = {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("f16c");
            let avx512 = avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512vl");
            [
                (Kind::Avx512 { vnni: true }, avx512 && has!("avx512vnni")),
                (Kind::Avx512 { vnni: false }, avx512),
                (Kind::Avx2 { vnni: true }, avx2 && has!("avxvnni")),
                (Kind::Avx2 { vnni: false }, avx2),
            ]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let vectorised = [];
        let kinds = vectorised.into_iter().chain([(Kind::Portable, true)]);
        kinds.filter_map(|(kind, present)| present.then_some(Self(kind))).collect()
    }

    /// The fastest that this machine has.
    pub fn best() -> Self {
        Self::available()[0]
    }

    pub(crate) fn kind(self) -> Kind {
        self.0
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 { vnni: true } => "avx512-vnni",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 { vnni: false } => "avx512",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 { vnni: true } => "avx2-vnni",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 { vnni: false } => "avx2",
            Kind::Portable => "portable",
        })
    }
}
