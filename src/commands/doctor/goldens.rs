//! The real model's greedy tokens, as another engine published them.

use std::fmt;

use calla_backend::{Backend, Input, PAGE_TOKENS, Page, Result, Run, Token};

/// Enough for every prompt with its reply.
pub const CONTEXT: usize = 2 * PAGE_TOKENS;
/// The published run was in BF16 and its closest call was 0.375 nats, so rounding may flip a few tokens.
const MOST_DIFFERENCES: usize = 3;

pub struct Golden<'a> {
    prompt: &'a [Token],
    reply: &'a [Token],
}

/// `mlx-community/Qwen3.6-35B-A3B-4bit` under mlx-lm 0.31.3. The ids are from `lily/tests/goldens` in
/// perplexityai/pplx-garden: Copyright 2026 Perplexity AI, Inc., Apache-2.0. The second reply is cut to 32 tokens.
pub const QWEN: [Golden<'_>; 2] = [
    // "Name the two colors of a chessboard.", in the chat template
    Golden {
        prompt: &[
            248045, 846, 198, 657, 279, 1330, 7736, 314, 264, 31634, 2402, 13, 248046, 198, 248045, 74455, 198, 248068,
            198,
        ],
        reply: &[
            8160, 579, 264, 7047, 1817, 25, 271, 16, 13, 220, 2972, 2014, 53983, 2570, 5396, 64700, 198, 256, 471,
            15380, 25, 328, 657, 279, 1330, 7736, 314, 264, 31634, 2402, 1149, 198, 256, 471, 5141, 5255, 25, 328,
            19186, 7736, 487, 328, 329, 425, 2402, 1, 271, 17, 13, 220, 2972, 27382, 1386, 9237, 30876, 64700, 198,
            256, 471, 357, 5129, 31634, 2402, 682,
        ],
    },
    // "The capital of France is"
    Golden {
        prompt: &[760, 6511, 314, 9338, 369],
        reply: &[
            11751, 11, 264, 3177, 34756, 364, 1141, 25438, 57902, 1680, 430, 279, 242476, 300, 21262, 11, 279, 9440,
            46890, 15849, 11, 321, 42027, 9141, 368, 54832, 13, 11751, 369, 1048, 10919, 364,
        ],
    },
];

/// How far a back end's greedy tokens are the published ones.
pub struct Agreement {
    total: usize,
    differences: Vec<String>,
}

impl Agreement {
    pub fn passed(&self) -> bool {
        self.differences.len() <= MOST_DIFFERENCES
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {} tokens differ, and {MOST_DIFFERENCES} may", self.differences.len(), self.total)?;
        self.differences.iter().take(MOST_DIFFERENCES + 1).try_for_each(|line| write!(out, "\n     {line}"))
    }
}

/// Decodes each reply. The published token is always the one fed back, so one difference does not cause more.
pub fn compare(backend: &mut dyn Backend, goldens: &[Golden<'_>]) -> Result<Agreement> {
    let pages: Vec<Page> = (0..(CONTEXT / PAGE_TOKENS) as Page).collect();
    let mut agreement = Agreement { total: 0, differences: Vec::new() };
    for (case, golden) in (1..).zip(goldens) {
        let mut position = 0;
        for (input, &published) in std::iter::once(golden.prompt).chain(golden.reply.chunks(1)).zip(golden.reply) {
            let token = backend.step(&[Run::new(0, &pages, position, Input::Tokens(input))])?[0].rows[0].token;
            position += input.len();
            agreement.total += 1;
            if token != published {
                agreement.differences.push(format!("prompt {case}, position {position}: {token}, not {published}"));
            }
        }
    }
    Ok(agreement)
}

#[cfg(test)]
mod tests {
    use calla_backend::{Capacity, Device, Reference};
    use calla_model::synthetic::Recipe;

    use super::*;

    fn load(recipe: &Recipe) -> Box<dyn Backend> {
        let capacity = Capacity { max_seq: CONTEXT, pages: 2, slots: 1, step_tokens: CONTEXT };
        Reference.load(&recipe.model(), capacity, &|_| {}).unwrap()
    }

    #[test]
    fn a_model_agrees_with_its_own_reply_and_another_model_does_not() {
        let mut backend = load(&Recipe::small());
        let mut tokens = vec![5, 6, 7];
        for _ in 0..8 {
            tokens.push(backend.step(&[Run::new(0, &[0], 0, Input::Tokens(&tokens))]).unwrap()[0].rows[0].token);
        }
        let goldens = [Golden { prompt: &tokens[..3], reply: &tokens[3..] }];
        let own = compare(backend.as_mut(), &goldens).unwrap();
        assert_eq!((own.passed(), own.to_string().as_str()), (true, "0 of 8 tokens differ, and 3 may"));
        assert!(!compare(load(&Recipe { seed: 1, ..Recipe::small() }).as_mut(), &goldens).unwrap().passed());
    }

    #[test]
    fn the_published_cases_fit_the_context() {
        assert!(QWEN.iter().all(|golden| golden.prompt.len() + golden.reply.len() <= CONTEXT));
    }
}
