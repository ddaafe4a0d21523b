use serde_json::Value;

use crate::Machine;

fn report(line: &str) -> Value {
    serde_json::from_str(Machine::new().run(line).output()).unwrap()
}

#[test]
fn the_json_has_a_result_for_each_length() {
    let report = report("bench --json --lengths 16,100 --batch 3");
    assert!(report["device"].as_str().unwrap().starts_with("cpu"));
    assert_eq!(report["results"].as_array().unwrap().len(), 2);
    for (result, length) in report["results"].as_array().unwrap().iter().zip([16, 100]) {
        let fields: Vec<_> = result.as_object().unwrap().keys().collect();
        assert_eq!(fields, ["length", "batch", "prefill_tps", "decode_tps"]);
        assert!(result["length"] == length && result["batch"] == 3, "{result}");
        assert!(result["prefill_tps"].as_f64() > Some(0.0) && result["decode_tps"].as_f64() > Some(0.0), "{result}");
    }
}

#[test]
fn a_profile_times_prefill_and_decode_apart() {
    let report = report("bench --json --lengths 32 --profile");
    let phase = |name: &str| report["results"][0]["profile"][name].as_array().unwrap();
    let total = |name, field: &str| phase(name).iter().map(|kernel| kernel[field].as_f64().unwrap()).sum::<f64>();
    assert!((total("prefill", "share") - 1.0).abs() < 1e-9 && (total("decode", "share") - 1.0).abs() < 1e-9);
    // One step against 64.
    assert!(total("decode", "calls") > 10.0 * total("prefill", "calls"), "{report}");
}

#[test]
fn the_default_lengths_stop_at_the_context_and_a_stated_one_past_it_is_refused() {
    let machine = Machine::new();
    let table = machine.run("bench --max-seq 600");
    let rows: Vec<_> = table.output().lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(rows, ["length", "256", "512", "mean"]);
    machine.run("bench --max-seq 600 --lengths 590").assert_refused(&["590", "600"]);
}
