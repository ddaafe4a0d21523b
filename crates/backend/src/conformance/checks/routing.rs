//! The router by itself, and the most uneven routing.

use std::rc::Rc;

use crate::conformance::{Measure, Outcome, ensure, rig::Rig};

/// The back end routes for itself and the reference follows. Experts may swap only where their logits nearly tie.
pub fn router(rig: &mut Rig) -> Outcome {
    const COUNTS: [usize; 6] = [70, 1, 1, 8, 1, 5];
    let mut cursor = rig.start(COUNTS.iter().sum());
    let routers = rig.judge.routers();
    let (mut runs, mut chosen) = (Vec::new(), vec![Vec::new(); routers.len()]);
    for count in COUNTS {
        let plan = cursor.take(count).free();
        let output = rig.run(plan.clone())?;
        let mut experts = output.experts.iter().copied();
        for (chosen, &(_, top)) in chosen.iter_mut().zip(&routers) {
            chosen.extend(experts.by_ref().take(count * top));
        }
        runs.push((plan, output));
    }
    for (chosen, &(experts, _)) in chosen.iter().zip(&routers) {
        let last = chosen.iter().copied().fold(0, u32::max);
        ensure!((last as usize) < experts, "it chose expert {last} of {experts}");
    }

    let story = Rc::new(rig.judge.tell(cursor.story.tokens.clone(), Some(&chosen.concat())));
    for (step, (mut plan, output)) in (1..).zip(runs) {
        plan.from.story = story.clone();
        rig.compare_with_story(&plan, &output, &format!("step {step}"));
    }
    for (block, (routing, (_, top))) in story.trace.routing.iter().zip(routers).enumerate() {
        for (position, (chosen, logits)) in routing.chosen.chunks(top).zip(&routing.logits).enumerate() {
            compare_choice(rig, chosen, logits, &format!("position {position} of expert block {block}"))?;
        }
    }
    Ok(())
}

fn compare_choice(rig: &mut Rig, chosen: &[u32], logits: &[f32], place: &str) -> Outcome {
    let mut ranked = logits.to_vec();
    ranked.sort_unstable_by(|a, b| b.total_cmp(a));
    for (rank, &expert) in chosen.iter().enumerate() {
        let (logit, before) = (logits[expert as usize], &chosen[..rank]);
        ensure!(!before.contains(&expert), "{place}: it chose {chosen:?}, with expert {expert} twice");
        let skipped = (0..expert).any(|lower| logits[lower as usize] == logit && !before.contains(&lower));
        ensure!(!skipped, "{place}: it chose {chosen:?}, but expert {expert} ties with a lower one");
        rig.note(Measure::Router, (logit - ranked[rank]).abs().into(), || format!("{place}, rank {rank}"));
    }
    Ok(())
}

/// Every token goes to the same experts, among them the first and the last, and the others get none.
pub fn same_experts(rig: &mut Rig) -> Outcome {
    const COUNTS: [usize; 3] = [141, 8, 1];
    let length = COUNTS.iter().sum();
    let forced = rig
        .judge
        .routers()
        .into_iter()
        .flat_map(|(experts, top)| (0..top * length).map(move |index| ((experts - index % top) % experts) as u32));
    let (forced, tokens): (Vec<u32>, _) = (forced.collect(), rig.random_tokens(length));
    let story = rig.judge.tell(tokens, Some(&forced));
    let mut cursor = rig.follow(Rc::new(story));
    rig.advance(&mut cursor, &COUNTS)
}
