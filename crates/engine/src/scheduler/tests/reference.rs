//! Real arithmetic. The reference computes a token the same way in any batch, so results must be equal.

use calla_backend::{Device, Input, Page, Reference, Run};
use calla_model::{Mixer, Model, synthetic::Recipe};

use super::{thread::collect, *};
use crate::Engine;

const ANSWER: usize = 6;

fn sampling() -> Sampling {
    Sampling { temperature: 1.0, top_k: 20, seed: 7, ..Sampling::GREEDY }
}

/// The answer from a fresh back end, with no engine.
fn alone(model: &Model, prompt: &[Token]) -> Vec<Token> {
    let mut backend = Reference.load(model, capacity(2, 1, 128), &|_| {}).unwrap();
    let (pages, sampling): ([Page; 2], _) = ([0, 1], sampling());
    let inputs = [(0, Input::Tokens(prompt))].into_iter().chain((prompt.len()..).map(|at| (at, Input::Sampled)));
    let runs = inputs.map(|(position, input)| Run { sampling: &sampling, ..Run::new(0, &pages, position, input) });
    runs.take(ANSWER).map(|run| backend.step(&[run]).unwrap()[0].rows[0].token).collect()
}

#[test]
fn batched_and_cached_requests_give_what_the_model_gives_alone() {
    let mut hybrid = Recipe::small();
    hybrid.shape.mixers = vec![Mixer::DeltaNet, Mixer::Attention];
    for (recipe, recurrent) in [(hybrid, true), (Recipe::small_llama(), false)] {
        let model = recipe.model();
        let backend = Reference.load(&model, capacity(16, 8, 48), &|_| {}).unwrap();
        let engine = Engine::start(backend, config(recurrent, 4));
        let prompts = [1, 2, 3, 4].map(|topic| [text(0, 70), text(topic, 3 * topic as usize)].concat());
        let submit = |prompt: Vec<Token>| engine.submit(Request::new(prompt, sampling(), ANSWER)).unwrap();
        let outcomes = prompts.clone().map(submit).map(collect);
        for (prompt, outcome) in prompts.iter().zip(&outcomes) {
            assert_eq!(outcome.tokens, alone(&model, prompt));
        }

        let next_turn = [&prompts[3][..], &outcomes[3].tokens, &[5, 6]].concat();
        let outcome = collect(submit(next_turn.clone()));
        assert_eq!((outcome.cached, outcome.tokens), (Some(next_turn.len() - 3), alone(&model, &next_turn)));
    }
}
