//! The hosted services, and the variables that hold their keys.

pub const OPENAI: &str = "api.openai.com";
pub const ANTHROPIC: &str = "api.anthropic.com";
/// Each host with the variable of its key. A key is picked up unasked only for its own host.
pub const MODEL_KEYS: [(&str, &str); 4] = [
    (OPENAI, "OPENAI_API_KEY"),
    (ANTHROPIC, "ANTHROPIC_API_KEY"),
    ("openrouter.ai", "OPENROUTER_API_KEY"),
    ("api.deepseek.com", "DEEPSEEK_API_KEY"),
];
