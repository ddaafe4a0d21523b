//! Launches of `kernels/decode/route.cu`.

use super::{
    MAX_ROWS,
    experts::with_routing,
    schedule::{Manner, Schedule, args},
    scratch::Residual,
    tiling::{Room, Tiling},
};
use crate::{
    driver::{Arg, Cost, Ptr},
    weights::Experts,
};

const ROUTE: Manner = Manner { registers: [72, 72, 72, 255], ..Manner::in_registers("route", 16, 72) };
/// Cycles between a block's requests for guessed experts.
const PERIOD: usize = 300;
/// What all blocks ask for in a cycle. It is more than the memory gives, since many wait for the mixer's processors.
const CYCLE_BYTES: usize = 2600;

/// The twin of that in `route.cu`.
#[derive(Default)]
#[repr(C)]
struct Scoring {
    router: Ptr,
    logits: Ptr,
}

impl Arg for Scoring {}

/// The twin of that in `guess.cuh`.
#[derive(Default)]
#[repr(C)]
struct Guess {
    logits: Ptr,
    matrices: Ptr,
    matrix_bytes: u32,
    piece_bytes: u32,
}

impl Arg for Guess {}

impl Schedule<'_> {
    /// The router's logits, the first half of the shared expert, and a guess at the next layer's experts.
    pub fn route(&mut self, block: &Experts, residual: Residual) {
        let (scratch, shared) = (self.scratch, block.shared.map(|shared| shared.gate_up));
        let next = self.weights.experts().nth(block.index + 1).filter(|next| self.is_guessed(next));
        let matrices: Vec<_> = shared.into_iter().chain([block.router]).collect();
        let room = self.product_room(ROUTE, matrices[0]).common_to(&matrices);
        let router = Tiling::new(block.router, self.row_limit(), room);
        // The last layer also leaves room for a second router, so that all layers share one compiled kernel.
        let routers = 1 + usize::from(self.guesses_experts());
        let left = room.blocks.saturating_sub(routers * router.blocks()).max(room.blocks.div_ceil(2));
        let expert = shared.map(|shared| Tiling::new(shared, self.row_limit(), Room { blocks: left, ..room }));
        let blocks = router.blocks() * (1 + usize::from(next.is_some())) + expert.map_or(0, |expert| expert.blocks());

        let spec = self.product_spec("decode/route.cu", "route", &router).with("PERIOD", PERIOD);
        let spec = expert.iter().fold(with_routing(block, spec), |spec, expert| expert.define("SHARED", spec));
        let spec = spec.shared(router.shared_bytes().max(expert.map_or(0, |expert| expert.shared_bytes())));
        let own = Scoring { router: block.router.at, logits: scratch.router_logits };
        let later = next.map(|next| Scoring { router: next.router.at, logits: scratch.guessed_logits(next) });
        let (shared_at, guess) = (shared.map_or(Ptr::NULL, |shared| shared.at), self.guess(block, blocks));
        let args = args![own, later.unwrap_or_default(), shared_at, scratch.inner, residual, self.rows as i32, guess];
        let read = matrices.into_iter().chain(next.map(|next| next.router));
        let cost = read.fold(Cost::default(), |sum, matrix| sum + matrix.cost(self.rows));
        self.call(ROUTE, spec, [blocks, 1, 1], args, cost);
    }

    /// Whether this step fetches experts before they are chosen.
    pub fn guesses_experts(&self) -> bool {
        self.weights.experts().any(|block| self.is_guessed(block))
    }

    /// Whether the block before this one guesses its experts. The widest kernels leave `route` no time to fetch them.
    fn is_guessed(&self, block: &Experts) -> bool {
        let fetches = self.card.hopper() && self.row_limit() < MAX_ROWS && self.tuned(ROUTE, "guess", 1) == 1;
        let pair = |last| self.weights.experts().nth(last).zip(self.weights.experts().nth(block.index));
        let alike = block.index.checked_sub(1).and_then(pair).is_some_and(|(last, own)| {
            (last.router.rows, last.router.packing) == (own.router.rows, own.router.packing)
        });
        fetches && alike && block.away.is_none()
    }

    fn guess(&self, block: &Experts, blocks: usize) -> Guess {
        if !self.is_guessed(block) {
            return Guess::default();
        }
        let matrix = block.routed.gate_up;
        let piece_bytes = (self.tuned(ROUTE, "cycle_bytes", CYCLE_BYTES) * PERIOD).div_ceil(blocks);
        Guess {
            logits: self.scratch.guessed_logits(block),
            matrices: matrix.at,
            matrix_bytes: matrix.bytes() as u32,
            piece_bytes: piece_bytes.next_multiple_of(512) as u32,
        }
    }
}
