//! A short log in the format of each trainer that the manual lists, whole and cut off.

use super::{LogReader, Patterns, Reading};
use crate::record::Metric;
use crate::record::curve::Kind;

fn read(metric: &str, log: &str) -> Reading {
    let mut reader = LogReader::new(&Metric::named(metric), &Patterns::default(), None);
    let mut lines = log.split(['\n', '\r']);
    let unfinished = lines.next_back().unwrap();
    lines.for_each(|line| reader.read_line(line, None));
    reader.reading(unfinished, None)
}

fn losses(reading: &Reading, kind: Kind) -> Vec<f64> {
    reading.curve.of_kind(kind).map(|point| point.loss).collect()
}

/// Checks a log's result and losses. At each `✂`, a log that ends there must have no result.
fn check(metric: &str, log: &str, result: f64, training: &[f64], validation: &[f64]) {
    let whole = read(metric, &log.replace('✂', ""));
    assert_eq!((whole.metric, &whole.failure), (Some(result), &None));
    assert_eq!(losses(&whole, Kind::Training), training);
    assert_eq!(losses(&whole, Kind::Validation), validation);
    for (end, _) in log.match_indices('✂') {
        let cut = log[..end].replace('✂', "");
        assert_eq!(read(metric, &cut).metric, None, "{cut}");
    }
}

#[test]
fn hugging_face() {
    let log = "\r  0%|   | 0/100 [00:00<?, ?it/s]\r 10%|█  | 10/100 [00:01<00:09]\r\
        {'loss': '3.2', 'grad_norm': '1.6', 'epoch': '1'}\n\r100%|███| 5/5 [00:00<00:00]\r\
        {'eval_loss': '1.3', 'eval_runtime': '0.2', 'epoch': '1'}\n✂\r 20%|█  | 20/100 [00:02<00:08]✂\r\
        {'loss': '1.1', 'grad_norm': '1.4', 'epoch': '2'}\n\
        {'eval_loss': '1.4', 'eval_runtime': '0.2', 'epoch': '2'}\n✂\
        {'train_runtime': '2.4', 'train_loss': '2.15', 'epoch': '2'}\n\r 20%|█  | 20/100 [00:02<00:08]\n";
    check("eval_loss", log, 1.4, &[3.2, 1.1], &[1.3, 1.4]);
    let best = format!("{log}{{'eval_loss': 1.3004, 'eval_runtime': 0.2, 'epoch': 2.0}}\n");
    check("eval_loss", &best, 1.3004, &[3.2, 1.1], &[1.3, 1.4]);
    let without_bars = log.split('\r').filter(|line| !line.contains("%|")).collect::<String>();
    check("eval_loss", &without_bars, 1.4, &[3.2, 1.1], &[1.3, 1.4]);
}

#[test]
fn hugging_face_with_its_last_evaluation_before_the_end() {
    let log = "\r 50%|█  | 5/10 [00:01<00:01]\r{'loss': '3.2', 'epoch': '1'}\n\
        {'eval_loss': '1.3', 'eval_runtime': '0.2', 'epoch': '1'}\n\r100%|███| 10/10 [00:02<00:00]\n✂\
        {'train_runtime': '2.4', 'train_loss': '2.15', 'epoch': '2'}\n";
    check("eval_loss", log, 1.3, &[3.2], &[1.3]);
}

#[test]
fn lightning_with_tqdm_stopping_early_on_an_equal_loss() {
    let log = "\rSanity Checking DataLoader 0: 100%|██| 2/2 [00:00<00:00]\
        \rEpoch 0:  50%|█ | 1/2 [00:00<00:00, 7it/s, train_loss=3.0]\
        \rEpoch 0: 100%|██| 2/2 [00:00<00:00, 7it/s, train_loss=2.0]\n\
        \rValidation DataLoader 0: 100%|██| 5/5 [00:00<00:00]\
        \rEpoch 0: 100%|██| 2/2 [00:00<00:00, 7it/s, train_loss=2.0, val_loss=1.230]✂\
        \rEpoch 0:   0%|  | 0/2 [00:00<?, ?it/s, train_loss=2.0, val_loss=1.230]\
        \rEpoch 1:  50%|█ | 1/2 [00:00<00:00, 7it/s, train_loss=1.5, val_loss=1.230]✂\
        \rEpoch 1: 100%|██| 2/2 [00:00<00:00, 7it/s, train_loss=1.0, val_loss=1.230]\n✂\
        \rValidation DataLoader 0: 100%|██| 5/5 [00:00<00:00]✂\
        \rEpoch 1: 100%|██| 2/2 [00:00<00:00, 7it/s, train_loss=1.0, val_loss=1.230]\n";
    check("val_loss", log, 1.23, &[3.0, 2.0, 2.0, 1.5, 1.0, 1.0], &[1.23, 1.23]);
}

#[test]
fn lightning_with_rich() {
    let frame =
        "Epoch 1/29 ━━━━ 20/20 0:00:01 • 0:00:00 71it/s train_loss: 0.842 val_loss:\n      1.114\n";
    check("val_loss", frame, 1.114, &[0.842], &[]);
    for stopped in [format!("Received SIGTERM: 15\n{frame}"), format!("{frame}MemoryError\n")] {
        assert_eq!(read("val_loss", &stopped).metric, None, "{stopped}");
    }
}

#[test]
fn keras_stopping_early_and_then_evaluating() {
    let fit = "Epoch 1/9\n\r1/2 ━━ 0s 9ms/step - loss: 5.0 - mae: 2.0✂\
        \r2/2 ━━━━ 0s 9ms/step - loss: 4.0 - mae: 1.9 - val_loss: 3.5\nEpoch 2/9\n✂\
        \r2/2 ━━━━ 0s 9ms/step - loss: 3.0 - mae: 1.5 - val_loss: 3.6\n";
    let evaluate = "\r1/2 ━━ 0s 6ms/step - loss: 9.0 - mae: 3.0\r2/2 ━━━━ 0s 6ms/step - loss: 8.0 - mae: 2.5\n";
    check("val_loss", fit, 3.6, &[5.0, 4.0, 3.0], &[3.5, 3.6]);
    check("val_loss", &format!("{fit}{evaluate}"), 3.6, &[5.0, 4.0, 3.0], &[3.5, 3.6]);
    let aloud = format!("{fit}Epoch 2: early stopping\n{evaluate}");
    check("val_loss", &aloud, 3.6, &[5.0, 4.0, 3.0], &[3.5, 3.6]);
    check("mae", &format!("{fit}{evaluate}"), 2.5, &[5.0, 4.0, 3.0], &[3.5, 3.6]);
}

#[test]
fn timm() {
    let epoch = |number: u32, loss: f64, cut: &str| {
        format!(
            "Train: {number} [ 199/200 (100%)]  Loss: {loss:.2} (9.00)  Time: 0.1s, 1044.47/s  LR: 1.0e-03\n\
             Test: [   0/39]  Time: 0.5 (0.5)  Loss:   7.000 ( 7.000)  Acc@1:  10.0 ( 10.0)\n✂\
             Test: [  39/39]  Time: 0.1 (0.2)  Loss:   1.500 ( {loss:.3})  Acc@1:  87.5 ( 6{number}.5)\n{cut}"
        )
    };
    let log = format!(
        "Scheduled epochs: 2 (epochs + cooldown_epochs).\n{}{}",
        epoch(0, 4.0, "✂"),
        epoch(1, 3.0, "")
    );
    check("val_loss", &log, 3.0, &[4.0, 3.0], &[4.0, 3.0]);
    check("Acc@1", &log, 61.5, &[4.0, 3.0], &[4.0, 3.0]);
}

#[test]
fn megatron() {
    let step = |number: u32, loss: &str| {
        format!(
            " [2026-08-21 10:00:10.123456] iteration {number:8}/      20 | elapsed time per iteration (ms): \
             1500.0 | lm loss: {loss} | loss scale: 1.0 | number of nan iterations:   0 |\n"
        )
    };
    let evaluation = |place: &str, loss: &str| {
        format!(
            "Evaluating iter 2/2\n validation loss at iteration {place} | lm loss value: {loss} | lm loss PPL: 9.0E+00 |\n"
        )
    };
    let log = [
        step(10, "5.0E+00"),
        evaluation("10", "4.5E+00") + "✂",
        step(20, "3.0E+00") + "✂",
        evaluation("20 on validation set", "2.5E+00"),
        evaluation("20 on test set", "2.7E+00"),
    ]
    .concat();
    check("val_loss", &log, 2.5, &[5.0, 3.0], &[4.5, 2.5]);
    check("test_loss", &log, 2.7, &[5.0, 3.0], &[4.5, 2.5]);
}

#[test]
fn torchtitan() {
    let log = [
        "Trainer is initialized with gradient accumulation steps 1, total steps 20 (warmup 2)\n",
        "\x1b[31mstep: 10  \x1b[32mloss:  8.00000  grad_norm:  1.2  memory:  5.20GiB(6.50%)  tps: 12,345  mfu: 31.20%\n",
        "validate step: 10  loss:  7.5000  memory:  1.20GiB(1.50%)  tps: 22,345\n✂",
        "step: 20  loss:  6.00000  grad_norm:  1.2  memory:  5.20GiB(6.50%)  tps: 12,400  mfu: 31.40%\n",
        "validate step: 20  loss:  5.5000  memory:  1.20GiB(1.50%)  tps: 22,345\n",
        "Training completed\n",
    ];
    let log = log
        .map(|line| format!("[rank0]:[titan] 2026-08-21 10:00:10,123 - root - INFO - {line}"))
        .concat();
    check("val_loss", &log, 5.5, &[8.0, 6.0], &[7.5, 5.5]);
    check("mfu", &log, 31.4, &[8.0, 6.0], &[7.5, 5.5]);
    assert_eq!(read("val_loss", &log).curve.points[0].at.fraction, Some(0.5));
}

#[test]
fn mlx_lm_in_lines_and_as_a_table() {
    let lines = "Starting training..., iters: 20\n\
        Calculating loss...: 100%|██| 25/25 [00:05<00:00,  4.8it/s]\nIter 1: Val loss 6.0, Val took 5.2s\n✂\
        Iter 10: Train loss 5.0, Learning Rate 1.000e-05, It/sec 0.667\n✂\
        Calculating loss...: 100%|██| 25/25 [00:05<00:00,  4.8it/s]\nIter 20: Val loss 3.5, Val took 5.2s\n\
        Iter 20: Train loss 3.0, Learning Rate 1.000e-05, It/sec 0.667\nSaved final weights to a.safetensors.\n";
    let table = "  iter   train_loss     tok/s     tokens\n     1    val 6.000    5.21s\n\
        \x20   10    5.000 ▼    1,401      6.0k\n✂    20    val 3.500    5.21s\n    20    3.000 ▼      401     12.0k\n";
    for log in [lines, table] {
        check("val_loss", log, 3.5, &[5.0, 3.0], &[6.0, 3.5]);
    }
}

#[test]
fn nanochat() {
    let log = "Step 00000 | Validation bpb: 3.3\n\
        step 00000/00002 (0.00%) | loss: 10.4 | dt: 900.00ms | tok/sec: 1,200 | epoch: 1 pq: 0 rg: 1 | total time: 0.00m\n✂\
        Step 00001 | Validation bpb: 1.1\n\
        step 00001/00002 (50.00%) | loss: 5.0 | dt: 400.00ms | tok/sec: 2,400 | epoch: 1 pq: 0 rg: 2 | total time: 0.50m\n\
        Step 00002 | Validation bpb: 1.2\nStep 00002 | CORE metric: 0.21\n\
        Total training time: 1.00m\nMinimum validation bpb: 1.1\n";
    check("val_bpb", log, 1.2, &[10.4, 5.0], &[]);
    check("core_metric", log, 0.21, &[10.4, 5.0], &[]);
}

#[test]
fn parameter_golf_at_its_time_cap_and_with_training_at_test_time() {
    let training = "0/9000 val_loss: 9.0 val_bpb: 3.5\n500/9000 train_loss: 3.0 train_time: 8.9m\n\
        560/9000 val_loss: 2.8 val_bpb: 1.3\n✂";
    let afterwards = "stopping_early: wallclock_cap train_time: 599800ms step: 560/9000\n\
        diagnostic val_loss:2.79 val_bpb:1.29 eval_time:7000ms\nttt:step 10 loss=0.02 t=9.8s\n✂";
    let result = "ttt:done val_loss=2.7 val_bpb=1.25 elapsed=313.6s\n";
    check("val_bpb", &[training, afterwards, result].concat(), 1.25, &[3.0], &[9.0, 2.8]);
    // A value that is printed unlike the periodic ones needs no closing words.
    check("val_bpb", &format!("{training}quantized val_bpb:1.31\n"), 1.31, &[3.0], &[9.0, 2.8]);
}

#[test]
fn plain_loops_over_epochs_and_steps() {
    let epochs = |range: std::ops::Range<u32>| {
        let epoch =
            |number| format!("Epoch {number}/20 loss 2\nTraining done\nval_loss: 1.{number}1\n");
        range.map(epoch).collect::<String>()
    };
    assert_eq!(read("val_loss", &epochs(0..20)).metric, Some(1.191));
    for last in 2..=20 {
        let result = read("val_loss", &epochs(1..last + 1)).metric;
        assert_eq!(result, (last == 20).then_some(1.201), "{last}");
    }
    let steps = "step 700/1000 loss 3\nstep 800/1000 loss 2\nstep 900/1000 loss 1\nval_bpb: 1.2\n";
    check("val_bpb", steps, 1.2, &[3.0, 2.0, 1.0], &[]);
    for table in [
        "step,train_loss,val_loss\n10,3.0,\n20,2.0,2.5\n",
        "\"VAL_LOSS\";\"LOSS\";\"STEP\";\n;3.0;10;\n\"2.5\";2.0;20;\n",
        "| Epoch | Training Loss | Validation Loss |\n| 1 | 3.0 | - |\n| 2 | 2.0 | 2.5 |\n",
    ] {
        check("val_loss", table, 2.5, &[3.0, 2.0], &[2.5]);
    }
}

#[test]
fn epochs_that_are_headings_above_bare_values() {
    let log =
        "Epoch 1/2\nTrain Loss: 0.9\nVal Loss: 0.8\n✂Epoch 2/2\n✂Train Loss: 0.7\n✂Val Loss: 0.6\n";
    check("val_loss", log, 0.6, &[0.9, 0.7], &[0.8, 0.6]);
    let epoch = |number| {
        format!(
            "Epoch {number}\n✂loss: 2.0  [  64/600]\nloss: 1.0  [ 576/600]\nAccuracy: 7{number}.0%\n"
        )
    };
    let log = epoch(1) + &epoch(2);
    check("accuracy", &log, 72.0, &[2.0, 1.0, 2.0, 1.0], &[]);
    let last = *read("accuracy", &log.replace('✂', "")).curve.points.last().unwrap();
    assert_eq!((last.at.step, last.at.fraction), (Some(1176.0), None));
}

#[test]
fn a_counter_that_starts_again_is_no_share_of_the_run() {
    let epoch = |number, cut| {
        format!(
            "\r 10%|  | 1/10 [00:00<00:01, loss=3]\r 80%|█ | 8/10 [00:01<00:00, loss=2]\r     \r\
             Epoch {number}/3: Train Loss: 2.5, Val Loss: 1.{number}\n{cut}"
        )
    };
    let log = epoch(1, "") + &epoch(2, "✂") + &epoch(3, "");
    check("val_loss", &log, 1.3, &[3.0, 2.0, 2.5].repeat(3), &[1.1, 1.2, 1.3]);
    let baseline = read("val_loss", &log.replace('✂', "")).curve;
    assert!(baseline.points.iter().all(|point| point.at.fraction.is_none()));
    assert!(baseline.points.is_sorted_by_key(|point| point.at.step));

    let reader = LogReader::new(&Metric::val_bpb(), &Patterns::default(), None);
    let mut run = reader.beside(Some(&baseline));
    run.read_line("1/10 loss=3", Some(60.0));
    let at = run.reading("8/10 loss=2", Some(67.0)).curve.points[1].at;
    assert_eq!((at.fraction, at.seconds), (None, Some(7.0)));
}

#[test]
fn words_and_names_that_only_look_like_an_end_or_a_result() {
    for last in [
        "4 epochs until early stopping",
        "Estimated total training time: 5h",
        "Saved to ckpt/epoch=1-val_loss=0.75.ckpt",
        "Epoch 1/50 • loss 3.0 • val_loss 2.5",
        "Training complete\nstep 20/200 loss 2\nval_loss: 1.5",
    ] {
        let log = format!("step 10/100 loss 3.0\nstep 10/100 val_loss 1.9\n{last}\n");
        assert_eq!(read("val_loss", &log).metric, None, "{last}");
    }
    for (metric, log, result) in [
        ("val_loss", "step 9 val_loss 1.9\nJOB 7 CANCELLED AT 10:00 DUE TO TIME LIMIT\n", None),
        ("Acc@1", " * Acc@1 61.0\nEpoch: [1][ 10/100] Loss 2.0 (2.1) Acc@1 90.0 (80.0)\n", None),
        ("val_loss", "train/val loss: 0.50/0.80\n", None),
        ("val_loss", "[100/100] val_loss: 1.25 (0.02)\n", Some(1.25)),
        ("val_loss", "  def forward(ctx):\nThe final validation loss is 1.25\n", Some(1.25)),
        ("accuracy", "Test: 97/100 correct, accuracy: 0.97\n", Some(0.97)),
        ("accuracy", "Test accuracy: 0.97\nclass 9 accuracy: 0.5\n", Some(0.97)),
        ("val_loss", "epoch 1 | valid on 'valid' subset | loss 4.6\n", Some(4.6)),
        (
            "val_loss",
            "Epoch 0/2: 100%|█| 5/5 [loss=2]\nEpoch 1/2: 100%|█| 5/5 [loss=1]\nEpoch 1/2 val_loss 1.5\n",
            Some(1.5),
        ),
        (
            "top1",
            "01/01 10:00:00 [1][5/5] loss: 2\ntop1: 74\n01/01 10:00:09 [2][1/5] loss: 1\n",
            None,
        ),
        ("rmse", "[100] training's rmse: 0.63 valid_1's rmse: 0.73\n", Some(0.73)),
        ("val_loss", "loss (train): 0.6 loss (val): 0.7\n", Some(0.7)),
        ("latency_ms", "latency (ms): 12.5\n", Some(12.5)),
        ("ep_rew_mean", "|    ep_rew_mean     | 200      |\n", Some(200.0)),
    ] {
        assert_eq!(read(metric, log).metric, result, "{log}");
    }
}
