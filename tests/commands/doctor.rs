use std::fs;

use calla_model::{fixture::Fixture, synthetic::Recipe};

use crate::{Machine, finish};

#[test]
fn a_machine_with_no_gpu_passes_on_its_cpu() {
    let finished = Machine::new().run("doctor --only deltanet/length-9");
    for part in ["No usable GPU", "my tiny model fits", "ok   deltanet/length-9", "All 2 checks passed"] {
        assert!(finished.output().contains(part), "{part} in {}", finished.stdout);
    }
}

#[test]
fn checking_nothing_is_no_success() {
    for line in ["doctor --only misspelt", "doctor --device cuda"] {
        assert_eq!(Machine::new().run(line).code, Some(1), "{line}");
    }
}

#[test]
fn only_weights_installed_as_the_real_model_are_held_to_its_tokens() {
    let mut recipe = Recipe::small();
    (recipe.shape.vocabulary, recipe.shape.hidden) = (248_320, 64);
    let machine = Machine::with(&Fixture::new(&recipe));
    let repository = machine.home.path().join("hub/models--mlx-community--Qwen3.6-35B-A3B-4bit");
    let (revision, refs, snapshots) = ("0".repeat(40), repository.join("refs"), repository.join("snapshots"));
    fs::create_dir_all(&refs).and_then(|()| fs::write(refs.join("main"), &revision)).unwrap();
    let folder = snapshots.join(revision);
    fs::create_dir(&snapshots).and_then(|()| fs::rename(&machine.model, &folder)).unwrap();

    let doctor = || machine.calla(&["doctor", "--threads", "1", "--only", "published,deltanet/length-1"]);
    let installed = finish(doctor(), b"");
    assert_eq!(installed.code, Some(1), "{}", installed.stdout);
    assert!(installed.stdout.contains("96 of 96 tokens differ"), "{}", installed.stdout);

    let mut by_path = doctor();
    by_path.arg("--model").arg(folder);
    assert!(finish(by_path, b"").output().contains("skip published/greedy"));
}
