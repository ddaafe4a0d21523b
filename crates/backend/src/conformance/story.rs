//! The right answers: whole sequences as the reference runs them, in one piece and on fresh caches.

use std::{ops::Range, path::Path};

use calla_model::{Block, Model};

use super::{
    Outcome,
    answers::{Answers, bits},
};
use crate::{
    Capacity, Input, PAGE_TOKENS, Page, Probe, Run, Token,
    reference::{Network, Routing, Trace, Vectors},
};

/// A sequence and what the reference made of it.
pub struct Story {
    pub tokens: Vec<Token>,
    pub trace: Trace,
}

impl Story {
    /// The reference's experts for some tokens, as [`Probe::forced_experts`] takes them.
    pub fn experts(&self, tokens: Range<usize>) -> Vec<u32> {
        let blocks = self.trace.routing.iter().map(|routing| {
            let top = routing.chosen.len() / self.tokens.len();
            &routing.chosen[tokens.start * top..tokens.end * top]
        });
        blocks.flatten().copied().collect()
    }
}

/// The reference, with room for one sequence.
pub struct Judge {
    network: Network,
    answers: Answers,
    pages: Vec<Page>,
}

impl Judge {
    pub fn load(model: &Model, max_seq: usize, answers: Option<&Path>) -> Outcome<Self> {
        let capacity = Capacity { max_seq, pages: max_seq.div_ceil(PAGE_TOKENS), slots: 1, step_tokens: max_seq };
        let network = Network::load(model, capacity, &|_| {})?;
        let answers = answers.map(|folder| Answers::open(folder, &network.model)).transpose()?.unwrap_or_default();
        Ok(Self { network, answers, pages: (0..capacity.pages as Page).collect() })
    }

    pub fn model(&self) -> &Model {
        &self.network.model
    }

    pub fn tell(&mut self, tokens: Vec<Token>, forced_experts: Option<&[u32]>) -> Story {
        let probe = Probe { forced_experts, ..Probe::default() };
        let run = Run { probe, ..Run::new(0, &self.pages, 0, Input::Tokens(&tokens)) };
        let answer = self.answers.recall(("tell", &tokens, forced_experts), || {
            self.network.settle(0, 0, 0);
            flatten(self.network.forward(&run, &tokens))
        });
        Story { trace: unflatten(answer, tokens.len()), tokens }
    }

    /// The logits of some of a story's hidden states.
    pub fn logits(&self, hidden: &[Vec<f32>]) -> Vectors {
        self.answers.recall(("logits", bits(hidden)), || self.network.logits(hidden))
    }

    /// The predictor's logits after each of `tokens`, which follow the first `position` tokens of `story`.
    pub fn guess(&mut self, story: &Story, position: usize, tokens: &[Token]) -> Vectors {
        self.answers.recall(("guess", &story.tokens, bits(&story.trace.hidden), position, tokens), || {
            let Network { model, drafter: Some(drafter), .. } = &mut self.network else { return Vec::new() };
            drafter.remember(model, &self.pages, 1, &story.tokens[1..position], &story.trace.hidden);
            let mut hidden = vec![story.trace.hidden[position - 1].clone()];
            for (index, &token) in tokens.iter().enumerate() {
                let run = Run::new(0, &self.pages, position + index, Input::Tokens(&tokens[index..=index]));
                hidden.push(drafter.predict(model, &run, token, hidden[index].clone()));
            }
            self.network.logits(&hidden[1..])
        })
    }

    /// `(experts, top)` of each expert block.
    pub fn routers(&self) -> Vec<(usize, usize)> {
        let routers = self.model().branches().filter_map(|branch| match &branch.block {
            Block::Experts(block) => Some((block.experts.len(), block.top)),
            _ => None,
        });
        routers.collect()
    }
}

/// The hidden states, and then for each expert block its choices and its logits.
fn flatten(Trace { hidden: mut vectors, routing }: Trace) -> Vectors {
    for Routing { logits, chosen } in routing {
        vectors.push(chosen.into_iter().map(|expert| expert as f32).collect());
        vectors.extend(logits);
    }
    vectors
}

fn unflatten(mut hidden: Vectors, tokens: usize) -> Trace {
    let block = |vectors: &[Vec<f32>]| Routing {
        chosen: vectors[0].iter().map(|&expert| expert as u32).collect(),
        logits: vectors[1..].to_vec(),
    };
    let routing = hidden.split_off(tokens).chunks(1 + tokens).map(block).collect();
    Trace { hidden, routing }
}
