//! The flags that make a search's settings. Each is saved for `--resume` under its own name.

use serde::{Deserialize, Serialize};

use crate::commands::example::built_in::Example;
use crate::commands::flags::checked::{
    AbsolutePath, Count, JsonObject, NotNegative, Positive, Seconds, Slots, TaskName, Text, Url,
    Variable, Whole,
};
use crate::commands::flags::evaluation::EvalFlags;
use crate::commands::flags::parent::ParentFlags;
use crate::commands::flags::prices::PriceFlags;
use crate::commands::flags::values::choice;
use crate::llm::Protocol;
use crate::search::ending::StopAt;
use crate::tune::tuner::Strategy;

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
pub struct RunFlags {
    /// A PyTorch file, a folder with a task.toml, or a folder of either to run as a batch
    pub task: Option<AbsolutePath>,
    /// Search a built-in task instead
    #[arg(long, value_name = "NAME", conflicts_with = "task", value_parser = Example::kernels())]
    pub example: Option<Example>,
    /// The name in the results [default: the task's]
    #[arg(long, value_name = "NAME")]
    pub op_name: Option<TaskName>,
    /// The first candidate, whose `tune:` knobs the tuner varies [default: the task's]
    #[arg(long, value_name = "FILE")]
    pub starter: Option<AbsolutePath>,
    /// How the tuner chooses
    #[arg(long, value_parser = choice::<Strategy>(), default_value_t)]
    pub tuner: Strategy,
    /// Let a candidate that only calls PyTorch win
    #[arg(long)]
    pub allow_framework: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub search: SearchFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub prompt: PromptFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub caps: CapFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub evaluation: EvalFlags,
}

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Search")]
pub struct SearchFlags {
    /// The budget: how many candidates to try, besides the tuner's trials of a model's kernels
    #[arg(long, value_name = "N", default_value = "100")]
    pub max_total_tasks: Count,
    /// How many tasks run at once
    #[arg(long, value_name = "N", default_value = "8")]
    pub max_concurrent: Slots,
    /// How many tasks start from no parent, the starter included
    #[arg(long, value_name = "N", default_value = "8")]
    pub initial_task_count: Whole,
    /// How many children each selected parent gets
    #[arg(long, value_name = "N", default_value = "1")]
    pub tasks_per_parent: Slots,
    /// Run the published search: the tuner leaves a model's kernels alone, and a plateau changes no prompt
    #[arg(long)]
    pub no_tune: bool,
    /// How many children in a row without a gain make a plateau
    #[arg(long, value_name = "N", default_value = "8")]
    pub plateau: Count,
    /// When to start no more tasks
    #[arg(long, value_name = "WHEN", value_parser = choice::<StopAt>(), default_value_t)]
    pub stop_at: StopAt,
    #[command(flatten)]
    #[serde(flatten)]
    pub parent: ParentFlags,
}

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// The model that writes the candidates: at Anthropic if it starts with claude, else at OpenAI
    #[arg(long, value_name = "NAME")]
    pub model: Option<Text>,
    /// Another server, such as http://127.0.0.1:8000/v1
    #[arg(long, value_name = "URL")]
    pub base_url: Option<Url>,
    /// The server's protocol [default: anthropic at Anthropic, else openai, or responses for a model that needs it]
    #[arg(long, value_parser = choice::<Protocol>())]
    pub protocol: Option<Protocol>,
    /// The environment variable that holds this server's key
    #[arg(long, value_name = "VAR")]
    pub api_key_env: Option<Variable>,
    /// Ask a coding agent instead: claude, codex, gemini, opencode, or a shell command
    #[arg(long, conflicts_with = "model")]
    pub agent: Option<Text>,
    /// The longest reply, reasoning included [default: the server's; 64000 at Anthropic, or 16000 with its protocol elsewhere]
    #[arg(long, value_name = "N")]
    pub max_reply_tokens: Option<Count>,
    /// More fields for each request, such as '{"reasoning_effort": "high"}'
    #[arg(long, value_name = "JSON")]
    pub request_json: Option<JsonObject>,
    /// Time limit for one reply
    #[arg(long, value_name = "SECONDS", default_value = "1800")]
    pub request_timeout: Seconds,
}

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Prompt")]
pub struct PromptFlags {
    /// How many more requests a task may send, each with the error of the one before
    #[arg(long, value_name = "N", default_value = "2")]
    pub repairs: Whole,
    /// A Jinja template to use in place of the built-in prompt
    #[arg(long, value_name = "FILE")]
    pub template: Option<AbsolutePath>,
    /// A folder of your own suggestions, one a file; they are drawn more often than the built-in ones
    #[arg(long, value_name = "FOLDER")]
    pub suggestions: Option<AbsolutePath>,
    /// How many suggestions a prompt holds
    #[arg(long, value_name = "N", default_value = "2")]
    pub handwrite_sample_num: Whole,
    /// How strongly the first suggestions are preferred
    #[arg(long, value_name = "RATE", default_value = "2")]
    pub handwrite_decay_rate: NotNegative,
}

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Caps")]
pub struct CapFlags {
    /// Send no request once this many tokens are spent, in and out together
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<Count>,
    /// Send no request once this much is spent, at your prices, or else by the agent's own figure
    #[arg(long, value_name = "MONEY")]
    pub max_cost: Option<Positive>,
    #[command(flatten)]
    #[serde(flatten)]
    pub prices: PriceFlags,
    /// Start no task after this many hours
    #[arg(long, value_name = "H")]
    pub hours: Option<Positive>,
}
