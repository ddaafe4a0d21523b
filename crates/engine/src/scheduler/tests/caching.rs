use super::{mock::Call, *};

fn rig(slots: usize) -> Rig {
    Rig::new(capacity(256, slots, 512), config(true, 2), true)
}

/// A conversation whose template drops the reasoning, so that no answer comes back as it was generated.
struct Dialogue {
    topic: u32,
    history: Vec<Token>,
    system: usize,
}

impl Dialogue {
    fn new(topic: u32) -> Self {
        Self { topic, history: text(1000, 500), system: 500 }
    }

    /// Adds a message of 100 tokens, and gives the tokens that had to be computed.
    fn ask(&mut self, rig: &mut Rig) -> usize {
        let message = self.history.len();
        self.history.extend(text(self.topic, 100));
        let prompt = [&self.history[..], &[1022, 1023]].concat();
        let branch_points = vec![self.system, message, self.history.len()];
        let outcome = rig.complete(Request { branch_points, ..request(&prompt, 300) });
        self.history.extend(&outcome.tokens[250..]);
        prompt.len() - outcome.cached.unwrap()
    }
}

/// The last answer as the template rewrites it, the new message and the start of the reasoning.
const NEW_TOKENS: usize = 50 + 100 + 2;

#[test]
fn each_turn_computes_only_what_is_new_even_in_three_slots() {
    let (mut rig, mut dialogue) = (rig(3), Dialogue::new(1));
    assert_eq!(dialogue.ask(&mut rig), 602);
    assert_eq!([(); 20].map(|()| dialogue.ask(&mut rig)), [NEW_TOKENS; 20]);
}

#[test]
fn interleaved_conversations_share_their_system_prompt_and_keep_their_places() {
    let (mut rig, mut dialogues) = (rig(16), [1, 2, 3, 4].map(Dialogue::new));
    assert_eq!(dialogues.each_mut().map(|dialogue| dialogue.ask(&mut rig)), [602, 102, 102, 102]);
    for _ in 0..20 {
        assert_eq!(dialogues.each_mut().map(|dialogue| dialogue.ask(&mut rig)), [NEW_TOKENS; 4]);
    }
}

#[test]
fn side_requests_do_not_displace_the_main_conversation() {
    let (mut rig, mut dialogue) = (rig(6), Dialogue::new(1));
    dialogue.ask(&mut rig);
    for turn in 0..20 {
        for side in 0..2 {
            let prompt = text(100 + 2 * turn + side, 60);
            rig.complete(Request { branch_points: vec![20, 58], ..request(&prompt, 10) });
        }
        assert_eq!(dialogue.ask(&mut rig), NEW_TOKENS, "turn {turn}");
    }
}

#[test]
fn a_regenerated_answer_and_an_edited_message_resume_where_they_part() {
    let (mut rig, mut dialogue) = (rig(6), Dialogue::new(1));
    (0..5).for_each(|_| _ = dialogue.ask(&mut rig));
    let before_message = dialogue.history.len() - 150;
    dialogue.history.truncate(before_message);
    assert_eq!(dialogue.ask(&mut rig), 2);
    dialogue.history.truncate(before_message);
    dialogue.topic = 2;
    assert_eq!(dialogue.ask(&mut rig), 102);
}

#[test]
fn an_answer_that_comes_back_unchanged_is_not_computed_again() {
    let (mut rig, prompt) = (rig(1), text(0, 100));
    let answer = rig.complete(request(&prompt, 30)).tokens;
    assert_eq!(rig.complete(request(&[prompt, answer, text(1, 10)].concat(), 1)).cached, Some(129));
    assert!(!rig.remote.lock().calls.contains(&Call::CopySlot));
}

#[test]
fn the_point_where_two_prompts_part_is_learnt_with_no_hint() {
    let mut rig = rig(6);
    let cached = [1, 2, 3, 4].map(|topic| rig.complete(request(&[text(0, 300), text(topic, 50)].concat(), 5)).cached);
    assert_eq!(cached, [0, 0, 300, 300].map(Some));
}

#[test]
fn prompts_that_arrive_together_compute_their_common_prefix_once() {
    let mut rig = rig(6);
    let mut clients = [1, 2, 3].map(|topic| rig.submit(request(&[text(0, 2000), text(topic, 50)].concat(), 5)));
    rig.settle();
    assert_eq!(clients.each_mut().map(|client| client.poll().cached), [0, 2000, 2000].map(Some));
}

#[test]
fn a_cancelled_prefill_keeps_its_work() {
    let (mut rig, prompt) = (rig(2), text(0, 3000));
    let client = rig.submit(request(&prompt, 5));
    rig.turn(2);
    drop(client);
    assert_eq!(rig.complete(request(&prompt, 5)).cached, Some(1024));
}

#[test]
fn a_long_prefill_is_saved_at_intervals_without_splitting_a_chunk() {
    let (mut rig, prompt) = (rig(3), text(0, 9216));
    rig.complete(request(&prompt, 1));
    assert!(rig.remote.lock().calls.iter().all(|call| [Call::Submit(vec![512]), Call::Wait].contains(call)));
    assert_eq!(rig.complete(request(&prompt[..9000], 1)).cached, Some(8192));
}

#[test]
fn a_model_with_no_recurrent_state_resumes_anywhere_and_loses_only_the_pages_that_are_needed() {
    let (mut rig, prompt) = (Rig::new(capacity(8, 1, 64), config(false, 1), false), text(0, 500));
    rig.complete(request(&prompt, 1));
    assert_eq!(rig.complete(request(&prompt, 1)).cached, Some(499));
    rig.complete(request(&text(1, 100), 1));
    assert_eq!(rig.complete(request(&prompt, 1)).cached, Some(6 * PAGE_TOKENS));
}

#[test]
fn a_scored_prompt_is_computed_even_if_it_is_cached() {
    let (mut rig, prompt) = (rig(3), text(0, 700));
    rig.complete(Request { branch_points: vec![600], ..request(&prompt, 1) });
    let outcome = rig.complete(Request { score_prompt: true, ..request(&prompt, 0) });
    assert_eq!((outcome.cached, outcome.scores.len(), outcome.tokens.len()), (Some(0), 699, 0));
}

#[test]
fn a_repeatable_prompt_ends_with_the_run_that_its_repeats_resume_with() {
    let cases = [(true, vec![], 1), (true, vec![40, 197], 3), (true, vec![40], 1), (false, vec![40, 197], 1)];
    for (recurrent, branch_points, tail) in cases {
        let mut rig = Rig::new(capacity(256, 8, 512), config(recurrent, 2), true);
        for _ in 0..3 {
            rig.complete(Request {
                repeatable: true,
                branch_points: branch_points.clone(),
                ..request(&text(0, 200), 1)
            });
        }
        let calls = std::mem::take(&mut rig.remote.lock().calls);
        let steps = calls.into_iter().filter_map(|call| if let Call::Submit(runs) = call { Some(runs) } else { None });
        assert_eq!(steps.flatten().collect::<Vec<_>>(), [200 - tail, tail, tail, tail], "{branch_points:?}");
    }
}
