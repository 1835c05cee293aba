//! Which way a metric improves, where its name leaves no doubt.

use crate::support::text::{is_among, name_words};

const RISING: &str = "acc accuracy f1 fscore auc auroc auprc ap map recall precision sensitivity \
    specificity iou miou dice jaccard psnr ssim snr sdr pesq stoi bleu sacrebleu rouge rougel \
    rougelsum meteor chrf cider bertscore em r2 mcc kappa spearman spearmanr pearson pearsonr mrr \
    ndcg hits reward rewards elo winrate sharpe sortino calmar pnl profit throughput goodput \
    bandwidth speedup mfu tflops qps rps tps fps gbps top1 top5 passed solved";
/// Names of two words, neither of which settles the direction alone.
const RISING_PAIRS: &str = "pass_rate pass_at pass_1 pass_5 pass_10 success_rate win_rate hit_rate \
    solve_rate exact_match core_metric episode_return episodic_return mean_return avg_return";
const FALLING: &str = "bpb bpc bpd ppl perplexity nll mse rmse rmsle mae mape smape wer cer eer \
    fid kid fvd lpips ece brier crps logloss latency ttft tpot regret failures";
/// As the last word, these outweigh any other: `dice_loss`, `top1_error`.
const LOSSES: &str = "loss error errors err";
const TIMES: &str = "s sec secs second seconds ms us µs ns min minute minutes hour hours";
/// Less of these is better, unless an unknown word says otherwise, as in `survival_time`.
const COSTS: &str = "time runtime duration elapsed cycles cost memory mem vram rss bytes kb mb gb";
const NEUTRAL: &str = "train training val valid validation eval test final total mean avg average \
    median p50 p90 p95 p99 peak max wall clock step epoch iter gen kernel run build compile \
    inference forward backward cpu gpu size usage";
/// Words that can turn a name around: `neg_mse`, `accuracy_drop`, `time_to_accuracy`.
const TURNING: &str = "neg negative inv inverse minus drop reduction decrease degradation saved \
    savings gain improvement delta diff change gap std var variance ratio vs to non not no free";

/// Whether a higher value is better, or none if the name does not say.
pub fn higher_is_better(name: &str) -> Option<bool> {
    let words = words_of(name);
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let has = |words: &[&str], list: &str| words.iter().any(|word| is_among(list, word));
    if has(&words, TURNING) {
        return None;
    }
    let stems = Vec::from_iter(words.iter().map(|word| word.trim_end_matches(char::is_numeric)));
    let rises = has(&words, RISING)
        || has(&stems, RISING)
        || words.windows(2).any(|pair| is_among(RISING_PAIRS, &pair.join("_")));
    let falls = has(&words, FALLING) || has(&words, LOSSES);
    match (rises, falls) {
        (true, true) => has(&words[words.len() - 1..], LOSSES).then_some(false),
        (false, true) => Some(false),
        (true, false) => (!has(&words, COSTS)).then_some(true),
        (false, false) => by_units(&words),
    }
}

/// The direction of a rate such as `tokens_per_sec`, or of a cost such as `ms_per_step`.
fn by_units(words: &[&str]) -> Option<bool> {
    let is_cost = |word: &&str| is_among(COSTS, word) || is_among(TIMES, word);
    let (amount, per) = match words {
        _ if words.contains(&"per") => {
            let mut parts = words.split(|word| *word == "per");
            (parts.next()?, parts.next()?)
        }
        [.., "tok" | "tokens" | "it" | "img" | "images" | "samples", "s" | "sec"] => {
            words.split_at(words.len() - 1)
        }
        _ => (words, &[][..]),
    };
    if per.first().is_some_and(|unit| is_among(TIMES, unit)) {
        return (!amount.contains(&"cost")).then_some(true);
    }
    let is_plain = amount.iter().all(|word| is_cost(word) || is_among(NEUTRAL, word));
    (is_plain && amount.iter().any(is_cost)).then_some(false)
}

/// The words of a name, in which a slash before a unit of time is `per`.
fn words_of(name: &str) -> Vec<String> {
    match name.rsplit_once('/').filter(|(_, unit)| is_among(TIMES, unit)) {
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
             results.top1 GB/s",
            Some(true),
        );
        assert_all(
            "val_bpb gen_time eval_loss dice_loss top1_error latency_ms p99_latency ms_per_step \
             peak_vram_mb WER valRMSE brier_score errors_per_hour train_seconds loss_per_token",
            Some(false),
        );
    }

    #[test]
    fn a_name_that_could_mean_either_has_no_direction() {
        assert_all(
            "widgets score gflops neg_mse accuracy_drop time_to_accuracy survival_time change_pct \
             latency_speedup error_reduction cost_per_hour reward_std ap_time per",
            None,
        );
    }
}
