//! The sampling rule that every back end follows.

use crate::Token;

/// How a token is drawn from a row of logits. The fields apply in the order in which they stand.
///
/// The draw is the kept token with the largest `logit / temperature + gumbel_noise(seed, position, token)`, so it
/// depends on nothing but the logits, and a token gets the same draw alone, in a batch or as a verified draft.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// Ids from here on are padding rows with no text, and are never drawn.
    pub token_limit: Token,
    /// Divides the positive logits of seen tokens and multiplies their negative ones. 1 is off.
    pub repetition_penalty: f32,
    /// Subtracted from the logit of each token generated at least once.
    pub presence_penalty: f32,
    /// Subtracted once for each time that a token was generated.
    pub frequency_penalty: f32,
    /// Added to these tokens' logits; each token is listed once.
    pub bias: Vec<(Token, f32)>,
    /// 0 takes the largest logit, and the lower id on a tie.
    pub temperature: f32,
    /// Keeps a token if fewer than this many have a larger logit. 0 is off.
    pub top_k: usize,
    /// Keeps the best token, and any other if the tokens with larger logits hold less than this share of the
    /// probability that `top_k` left. 1 is off.
    pub top_p: f32,
    /// Keeps a token if it is at least this fraction as likely as the best. 0 is off.
    pub min_p: f32,
    /// Keys the noise.
    pub seed: u64,
}

impl Sampling {
    /// Always the likeliest token.
    pub const GREEDY: Self = Self {
        token_limit: Token::MAX,
        repetition_penalty: 1.0,
        presence_penalty: 0.0,
        frequency_penalty: 0.0,
        bias: Vec::new(),
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        seed: 0,
    };

    /// Whether [`crate::Run::seen`] matters.
    pub fn penalises(&self) -> bool {
        self.repetition_penalty != 1.0 || self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }
}

/// Token `t` is allowed if bit `t % 32` of word `t / 32` is set. Tokens past the last word are not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TokenMask(pub Vec<u32>);

impl TokenMask {
    /// Whether `token` may be drawn.
    pub fn allows(&self, token: Token) -> bool {
        self.0.get(token as usize / 32).is_some_and(|word| word >> (token % 32) & 1 == 1)
    }
}

/// Standard Gumbel noise for `token` as the candidate for index `position` of a sequence. It lies in -2.9..16.7.
pub fn gumbel_noise(seed: u64, position: usize, token: Token) -> f32 {
    let bits = mix(mix(seed) ^ ((position as u64) << 32 | u64::from(token)));
    // 23 bits and a half are exact in f32, so the result is never 0 or 1.
    let uniform = ((bits >> 41) as f32 + 0.5) / (1 << 23) as f32;
    -(-uniform.ln()).ln()
}

/// One round of SplitMix64 (Steele et al., 2014).
pub(crate) fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
