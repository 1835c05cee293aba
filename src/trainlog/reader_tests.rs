use serde_json::Value;

use super::*;

/// The keys of `duse.toml` that the reader goes by.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Settings {
    log: Patterns,
    budget_seconds: Option<f64>,
}

fn read_with(settings: &str, bytes: &[u8]) -> Reading {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let settings: Settings = toml::from_str(settings).unwrap();
    LogReader::new(&Metric::val_bpb(), &settings.log, settings.budget_seconds)
        .read_file(file.path())
        .unwrap()
}

fn read(text: &str) -> Reading {
    read_with("", text.as_bytes())
}

fn shares(reading: &Reading) -> Vec<Option<f64>> {
    reading.curve.points.iter().map(|point| point.at.share_of(300.0)).collect()
}

const STOCK: &str = "vocab: 8192\nTime budget: 300s\n\
    \rstep 00000 (0.0%) | loss: 9.0 | remaining: 300s    \
    \rstep 00001 (50.0%) | loss: \x1b[32m5.0\x1b[0m | remaining: 150s    ";
const SUMMARY: &str = "\rstep 00002 (100.0%) | loss: 4.0    \n---\nval_bpb:   1.25\npeak_vram_mb: 45060.2\ndevice: mps\n";

#[test]
fn a_finished_run_gives_its_curve_metric_and_summary() {
    let text = format!("{STOCK}{SUMMARY}");
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), text.replace('\n', "\r\n").as_bytes(), &utf16] {
        let reading = read_with("", bytes);
        let losses: Vec<f64> = reading.curve.points.iter().map(|point| point.loss).collect();
        assert_eq!(
            (reading.metric, losses, reading.ended),
            (Some(1.25), vec![9.0, 5.0, 4.0], true)
        );
        assert_eq!(
            Value::Object(reading.numbers),
            serde_json::json!({"val_bpb": 1.25, "peak_vram_mb": 45060.2})
        );
    }
}

#[test]
fn each_kind_of_crash_is_named() {
    let traceback = "\nTraceback (most recent call last):\n    loss = model(x, y)\n[rank0]: torch.OutOfMemoryError: out of memory\nx.ChildFailedError: \n";
    for (ending, reason) in [
        ("", "the log ends at step 1 (50.0%) with no final val_bpb"),
        ("FAIL\n", "diverged at step 2"),
        ("\rstep 00002 (60.0%) | loss: nan", "diverged at step 2"),
        (traceback, "torch.OutOfMemoryError: out of memory"),
        ("\nval_bpb: nan\n", "the log gives val_bpb as NaN"),
        ("\nval_bpb: 1,25\n", "val_bpb is not one plain number, such as 1.25, in: val_bpb: 1,25"),
        ("\nval_bpb: 0.000000\n", "the log gives val_bpb as 0"),
    ] {
        let reading = read(&format!("{STOCK}{ending}"));
        assert_eq!((reading.metric, reading.failure.as_deref()), (None, Some(reason)));
    }
}

#[test]
fn an_evaluation_from_the_middle_of_a_dead_run_is_no_result() {
    for text in [
        "step 500 loss=7.4\n[VAL step 500] val_bpb=2.75\nstep 510 loss=7.3\n",
        "step:500/1000 val_loss:7.4 val_bpb:2.75\n",
        "step 400/1000 loss 3\nval_bpb: 1.2\n",
        "step 960/1000 val_bpb 1.1\nMemoryError\n",
        "step 100 val_bpb 1.05\nstep 100 loss nan\n",
        "def main():\n    val_bpb = 9.9\n    log(f'val_bpb:{val_bpb:.4f}')\nwarmup_step:1/20\n",
        "Epoch 1/3\n10/10 - loss: 5 - val_bpb: 1.1\nEpoch 2/3\n",
        "step 500 loss=7.4\nval_bpb: 2.75\nRuntimeError: CUDA error\n",
        &format!("{STOCK}{SUMMARY}{STOCK}"),
    ] {
        assert_eq!(read(text).metric, None, "{text}");
    }
    assert_eq!(read("step:1000/1000 val_loss:7.4 val_bpb:2.75\n").metric, Some(2.75));
    assert_eq!(read(&format!("{STOCK}{SUMMARY}OSError: at exit\n")).metric, Some(1.25));
}

#[test]
fn training_time_comes_from_whatever_the_log_gives() {
    for text in [
        "{\"step\": 0, \"loss\": 9, \"elapsed\": 0}\n{\"step\": 9, \"loss\": 5, \"elapsed\": 150.0}",
        "loss=9 remaining=60s\nloss=5 remaining=30s",
        "max_wallclock_seconds:600\nstep:0/99999 train_loss:9 train_time:0ms\nstep:9/99999 train_loss:5 train_time:300000ms",
        "step 0/10 loss 9\nstep 5/10 loss 5",
        "step=0 time=0 loss=9\nstep=5 time=150 loss=5",
        "step=0 time=1773348490 loss=9\nstep=5 time=1773348640 loss=5",
        "Epoch [0/10] Loss: 9 Time: 30.0s\nEpoch [5/10] Loss: 5 Time: 30.0s",
        "Epoch [1/2], Step [0/60], Loss: 9\nEpoch [1/2], Step [60/60], Loss: 5",
        "  0%|   | 0/10 [00:00<?, loss=9]\r 50%|█▌ | 5/10 [00:12<00:15, 36.1it/s, loss=5]",
        "Epoch 1/4:  0%|   | 0/10 [loss=9]\rValidation: 70%|██ | 7/10 [loss=1]\rEpoch 2/4: 100%|███| 10/10 [loss=5]",
        "Epoch 1/4\n 0/10 ━ 3s 30ms/step - loss: 9\nEpoch 2/4\n10/10 ━━ 3s 30ms/step - loss: 5",
        "Map: 100%|██| 7/7\n 0%|  | 0/10\r{'loss': 9, 'epoch': 0}\n 50%|█ | 5/10\r100%|██| 3/3\r{'loss': 5, 'epoch': 1.5}",
    ] {
        assert_eq!(shares(&read(text)), [Some(0.0), Some(0.5)], "{text}");
    }
    assert_eq!(
        shares(&read("iter 0: loss 9, time 85763ms\niter 10: loss 5, time 710ms")),
        [None, None]
    );
}

#[test]
fn a_pattern_covers_another_trainer() {
    let settings = r"
        log.progress = '^#(?<step>\d+) L(?<loss>\S+) after (?<seconds>\d+)'
        log.metric = 'ends on (?<value>\S+)'";
    let reading = read_with(settings, b"#1 L4.5 after 150\nstep 2 loss 1\nends on 0.75\n");
    assert_eq!((reading.metric, shares(&reading)), (Some(0.75), vec![Some(0.5)]));
}

#[test]
fn a_long_log_is_thinned_without_changing_its_past() {
    let log = |steps| (0..steps).map(|step| format!("step {step} loss 1\n")).collect::<String>();
    let (short, long) = (read(&log(20_000)).curve.points, read(&log(200_000)).curve.points);
    assert!(long.len() < 25_000 && long.starts_with(&short));
}

#[test]
fn another_number_under_the_same_name_does_not_replace_the_result() {
    let accuracy = |text: &str| {
        let mut reader = LogReader::new(&Metric::named("accuracy"), &Patterns::default(), None);
        text.lines().for_each(|line| reader.read_line(line, None));
        reader.reading("", None).metric
    };
    assert_eq!(
        accuracy("val accuracy: 0.81\ntop5 accuracy: 0.99\nchange in accuracy: 0.01"),
        Some(0.81)
    );
    assert_eq!(accuracy("epoch 3/3 train: loss 0.1 accuracy 0.99"), None);
    assert_eq!(accuracy("Training is done. Holdout accuracy: 0.5"), Some(0.5));
    assert_eq!(accuracy("│   accuracy   │   0.75   │"), Some(0.75));
}

#[test]
fn a_flood_hides_neither_a_divergence_nor_the_summary() {
    let flood: String = (0..30_000).map(|step| format!("step {step} loss 1\nchatter\n")).collect();
    assert_eq!(
        read(&format!("{flood}step 30001 loss nan\n")).failure.unwrap(),
        "diverged at step 30001"
    );
    let stopped = format!("{flood}step 30001/99999 val_bpb 1.5\nEarly stopping.\n");
    assert_eq!(read(&stopped).metric, Some(1.5));
    assert_eq!(read(&format!("{flood}---\nval_bpb: 1.5\ndepth: 8\n")).numbers.len(), 2);
}

#[test]
fn a_summary_number_is_read_whole_or_left_out() {
    let numbers =
        read("val_bpb: 1.5\na: 1,25\nb: 45,060.5\nc: np.float64(2.5)\nd: 3 GB\ne=7\n").numbers;
    assert_eq!(
        Value::Object(numbers),
        serde_json::json!({"val_bpb": 1.5, "b": 45060.5, "c": 2.5, "e": 7})
    );
}
