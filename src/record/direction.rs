//! Which way a metric improves, where its name leaves no doubt.

use crate::support::text::{is_among, name_words};

/// The words that name a metric. Two words that do so together are joined by `_`.
const RISING: &str = "acc accuracy f1 fscore auc auroc auprc ap map recall precision sensitivity \
    specificity iou miou dice jaccard psnr ssim snr sdr pesq stoi bleu sacrebleu rouge rougel \
    rougelsum meteor chrf cider bertscore em r2 mcc kappa spearman spearmanr pearson pearsonr mrr \
    ndcg hit hits reward rewards rew elo winrate sharpe sortino calmar pnl profit throughput \
    goodput bandwidth speedup mfu tflops qps rps tps fps gbps top1 top5 passed solved pass \
    success_rate win_rate solve_rate exact_match core_metric episode_return episodic_return \
    mean_return avg_return matthews_correlation inception_score";
const FALLING: &str = "bpb bpc bpd bits ppl perplexity nll mse rmse nrmse msle rmsle mae mape \
    smape wer cer eer fid kid fvd lpips ece brier crps logloss mlogloss crossentropy \
    cross_entropy latency ttft tpot regret failures mpjpe epe hd95 fpr";
/// As the last word, these outweigh any before them: `dice_loss`, `top1_error`.
const LOSSES: &str = "loss valloss error errors err";
const TIMES: &str = "s sec secs second seconds ms us µs ns min minute minutes hour hours";
/// Less of these is better, unless an unknown word says otherwise, as in `survival_time`.
const COSTS: &str = "time runtime duration elapsed cycles cost memory mem vram rss bytes kb mb gb";
/// The words that name a speed without a unit.
const SPEEDS: &str = "latency throughput runtime duration elapsed cycles speed speedup bandwidth \
    qps rps tps fps gbps gflops tflops ttft tpot";
/// More of these in a given time is better.
const WORK: &str = "tok toks token tokens it iter iters iterations step steps sample samples img \
    imgs images examples req requests queries frames ops items words rows batches sequences \
    updates transactions flop flops gflops kb mb gb bytes";
/// The words that leave a name's direction as it is, wherever they stand.
const NEUTRAL: &str = "train training val valid validation eval test final total mean avg average \
    median p50 p90 p95 p99 peak max wall clock step epoch iter gen kernel run build compile \
    inference forward backward cpu gpu size usage score rate pct percent macro micro weighted \
    norm coef roc ema db b k l";
/// Words that can turn a name around: `neg_mse`, `accuracy_drop`, `time_to_accuracy`.
const TURNING: &str = "neg negative inv inverse minus drop reduction decrease degradation saved \
    savings gain improvement delta diff change gap std var variance ratio vs to non not no free";

/// Whether a higher value is better, or none if the name does not say.
pub fn higher_is_better(name: &str) -> Option<bool> {
    let words = words_of(name);
    let words = Vec::from_iter(words.iter().map(String::as_str));
    // What follows `at` is a condition, as in `fpr_at_95_recall`.
    let subject = words.split(|word| *word == "at").next()?;
    let mut parts = subject.split(|word| *word == "per");
    let (amount, per) = (parts.next()?, parts.next().unwrap_or_default());
    // A sign or a number turns a name around too, as in `-loss` and `1-accuracy`.
    if has(&words, TURNING) || !name.starts_with(char::is_alphabetic) {
        return None;
    }
    let is_rate = has(&per[..per.len().min(1)], TIMES);
    match amount {
        [.., last] if is_rate && is_among(WORK, last) => Some(true),
        [.., work, "s" | "sec"] if is_among(WORK, work) && !is_among(NEUTRAL, work) => Some(true),
        _ => by_last_word(amount).or_else(|| is_cost(amount).then_some(false)),
    }
}

/// Whether a name is that of a time, or of work in a given time.
pub fn is_speed(name: &str) -> bool {
    let words = words_of(name);
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let is_unit = |word: &&str| is_among(TIMES, word) && !is_among("min", word);
    let has_unit = words.last().is_some_and(is_unit)
        || words.windows(2).any(|pair| is_unit(&pair[0]) && pair[1] == "per");
    has_unit || has(&words, SPEEDS) || (has(&words, "time") && is_cost(&words))
}

/// The word for a direction.
pub fn way(higher_is_better: bool) -> &'static str {
    if higher_is_better { "higher" } else { "lower" }
}

fn has(words: &[&str], list: &str) -> bool {
    words.iter().any(|word| is_among(list, word))
}

/// The direction of the metric that a name ends with. An unknown word after it may mean anything, as
/// in `errors_fixed`, while one before it names the data.
fn by_last_word(words: &[&str]) -> Option<bool> {
    let names = |list: &str, words: &[&str]| {
        let pair = words[words.len().saturating_sub(2)..].join("_");
        let is_named = |last: &&str| {
            is_among(list, last) || is_among(list, last.trim_end_matches(char::is_numeric))
        };
        words.last().is_some_and(is_named) || is_among(list, &pair)
    };
    let anywhere = |list| (1..=words.len()).any(|end| names(list, &words[..end]));
    let (last, before) = words.split_last()?;
    if names(LOSSES, words) {
        Some(false)
    } else if names(RISING, words) {
        let is_mixed =
            anywhere(FALLING) || [LOSSES, COSTS, TIMES].iter().any(|own| has(words, own));
        (!is_mixed).then_some(true)
    } else if names(FALLING, words) {
        (!anywhere(RISING)).then_some(false)
    } else if is_among(NEUTRAL, last) || last.chars().all(char::is_numeric) {
        by_last_word(before)
    } else {
        by_last_word(before).filter(|rises| !rises && is_among(TIMES, last))
    }
}

fn is_cost(words: &[&str]) -> bool {
    let is_cost = |word: &&str| is_among(COSTS, word) || is_among(TIMES, word);
    words.iter().any(is_cost) && words.iter().all(|word| is_cost(word) || is_among(NEUTRAL, word))
}

/// The words of a name, in which a slash beside a unit of time is `per`.
fn words_of(name: &str) -> Vec<String> {
    match name.rsplit_once('/').filter(|(amount, unit)| has(&[amount, unit], TIMES)) {
        Some((amount, unit)) => name_words(&format!("{amount} per {unit}")),
        None => name_words(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all(names: &str, direction: Option<bool>) {
        for name in names.split_whitespace() {
            assert_eq!(higher_is_better(name), direction, "{name}");
        }
    }

    #[test]
    fn common_names_are_known_in_both_directions() {
        assert_all(
            "tokens_per_sec tok/s tok_sec eval_samples_per_second mAP mAP50-95 mIoU recall@10 psnr \
             dice mfu pass_rate pass@1 Acc@1 valSharpe rougeL f1_score speedup throughput_tflops \
             results.top1 GB/s hellaswag_acc_norm test_acc_at_best_val_loss ep_rew_mean \
             metrics/mAP50(B) pass_at_1 win_rate",
            Some(true),
        );
        assert_all(
            "val_bpb gen_time eval_loss dice_loss top1_error latency_ms p99_latency ms_per_step \
             peak_vram_mb WER valRMSE brier_score errors_per_hour train_seconds loss_per_token \
             s/it bits_per_byte cross_entropy fpr_at_95_recall ms_per_map val_loss_epoch \
             reward_loss cost_per_hour",
            Some(false),
        );
    }

    #[test]
    fn a_name_that_could_mean_either_has_no_direction() {
        assert_all(
            "widgets score gflops neg_mse accuracy_drop time_to_accuracy survival_time change_pct \
             latency_speedup error_reduction reward_std ap_time per map_insert_ms seconds_passed \
             dollars_per_hour page_faults_per_sec 1-accuracy -val_loss top1_miss reward_kl \
             errors_fixed brier_skill_score em_distance",
            None,
        );
    }
}
