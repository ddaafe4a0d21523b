//! The engine as its callers see it.

use calla_backend::Error;

use super::*;
use crate::{Engine, Failure, Generation, Refusal, Stats};

fn engine() -> (Engine, Remote) {
    let remote = Remote::default();
    (Engine::start(Box::new(Mock::new(capacity(4, 2, 64), true, true, remote.clone())), config(true, 1)), remote)
}

pub fn collect(mut generation: Generation) -> Outcome {
    let mut outcome = Outcome::default();
    std::iter::from_fn(|| generation.blocking_recv()).for_each(|event| outcome.add(event));
    outcome
}

fn last_event(mut generation: Generation) -> Option<Event> {
    std::iter::from_fn(|| generation.blocking_recv()).last()
}

#[test]
fn a_prompt_must_leave_room_for_an_answer_and_the_answer_ends_with_the_context() {
    let (engine, _) = engine();
    let refusal = engine.submit(request(&text(0, 256), 1)).unwrap_err();
    assert_eq!(refusal, Refusal::PromptTooLong { tokens: 256, context: 256 });
    let outcome = collect(engine.submit(request(&text(0, 250), usize::MAX)).unwrap());
    assert_eq!((outcome.tokens.len(), outcome.finish()), (6, Some(Finish::Length)));
    assert_eq!(engine.stats(), Stats { prompt_tokens: 250, generated_tokens: 6, ..Stats::default() });
}

#[test]
fn requests_that_would_fail_a_step_are_refused() {
    let (engine, _) = engine();
    let sampled = |sampling| Request::new(vec![1], sampling, 1);
    for (request, cause) in [
        (request(&[], 1), "empty"),
        (request(&[1, 1024], 1), "1024 is outside"),
        (Request { top_logprobs: Some(21), ..request(&[1], 1) }, "at most 20"),
        (sampled(Sampling { temperature: f32::NAN, ..Sampling::GREEDY }), "temperature"),
        (sampled(Sampling { top_p: 1.5, ..Sampling::GREEDY }), "top-p"),
        (sampled(Sampling { repetition_penalty: 0.0, ..Sampling::GREEDY }), "repetition"),
        (sampled(Sampling { bias: vec![(2000, 1.0)], ..Sampling::GREEDY }), "2000 is outside"),
        (sampled(Sampling { bias: vec![(5, 1.0), (6, 1.0), (5, 2.0)], ..Sampling::GREEDY }), "two biases"),
    ] {
        let refusal = engine.submit(request).unwrap_err();
        assert!(matches!(&refusal, Refusal::Invalid(message) if message.contains(cause)), "{refusal:?}");
    }
}

#[test]
fn a_full_queue_refuses_and_a_drain_finishes_what_was_accepted() {
    let (engine, remote) = engine();
    let stuck = remote.lock();
    let accepted = [0, 1, 2].map(|topic| engine.submit(request(&text(topic, 10), 5)).unwrap());
    assert!(matches!(engine.submit(request(&[1], 5)), Err(Refusal::Full { .. })));
    engine.drain();
    drop(stuck);
    assert_eq!(accepted.map(|generation| collect(generation).tokens.len()), [5; 3]);
    assert_eq!(engine.submit(request(&[1], 5)).unwrap_err(), Refusal::Draining);
}

#[test]
fn a_lost_device_or_a_panic_fails_every_request_and_the_health_check() {
    let faults: [fn() -> Error; 2] = [|| Error::Failed("it fell off".into()), || panic!("it fell off")];
    for fault in faults {
        let (engine, remote) = engine();
        assert_eq!(engine.health(), Ok(()));
        let mut stuck = remote.lock();
        let generations = [0, 1].map(|topic| engine.submit(request(&text(topic, 10), 5)).unwrap());
        stuck.fault = Some(fault);
        drop(stuck);
        for last in generations.map(last_event) {
            assert!(matches!(&last, Some(Event::Failed(Failure::Step(why))) if why.contains("fell off")), "{last:?}");
        }
        assert!(engine.health().unwrap_err().contains("fell off"));
        assert!(matches!(engine.submit(request(&[1], 5)), Err(Refusal::Broken(_))));
        assert!(engine.stop().is_err());
    }
}

#[test]
fn a_stopped_engine_hands_back_a_back_end_that_a_new_one_can_use() {
    let (engine, _) = engine();
    let first = collect(engine.submit(request(&text(0, 100), 20)).unwrap());
    let unfinished = engine.submit(request(&text(1, 10), 200)).unwrap();
    let engine = Engine::start(engine.stop().unwrap(), config(true, 1));
    assert!(matches!(last_event(unfinished), Some(Event::Failed(Failure::Stopped) | Event::Finished(_))));
    assert_eq!(collect(engine.submit(request(&text(0, 100), 20)).unwrap()), first);
}
