//! Seeded chat requests, with about one identifier in every 2 KB of text.

use std::sync::LazyLock;

use bytes::Bytes;
use fastrand::Rng;

const CALLS_PER_CONVERSATION: usize = 20;
const WORDS: &str = "the order was shipped to a customer who asked about our returns policy and whether invoice totals \
                     include tax when paying by card please check the warehouse status before you reply with details";

/// Already escaped for JSON, and cut only at spaces.
static CORPUS: LazyLock<String> = LazyLock::new(|| {
    let (mut random, mut text, words) = (Rng::with_seed(0), String::new(), WORDS.split(' ').collect::<Vec<_>>());
    while text.len() < 8 << 20 {
        text += &match random.u32(..1000) {
            0 => format!("user{}@example.org", random.u16(..)),
            1 => format!("+1415555{:04}", random.u16(..10_000)),
            2 => "4111-1111-1111-1111".to_owned(),
            3..20 => random.u32(..100_000).to_string(),
            20..50 => r"done.\n".to_owned(),
            50..55 => r#"\"quoted\""#.to_owned(),
            55..58 => "订单".to_owned(),
            _ => words[random.usize(..words.len())].to_owned(),
        };
        text.push(' ');
    }
    text
});

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// The request's size, on average.
    pub(crate) bytes: usize,
    pub(crate) stream: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prompts {
    /// Each call resends the last, with its reply and a new question.
    Growing,
    /// No message is ever seen twice, so no cache helps.
    Fresh,
}

/// About `bytes` of text that no other call has.
pub(crate) fn text(random: &mut Rng, bytes: usize) -> String {
    let space_from = |at: usize| at + CORPUS.as_bytes()[at..].iter().position(|&byte| byte == b' ').unwrap_or(0);
    let start = space_from(random.usize(..CORPUS.len() - bytes - 100));
    format!("n{:x}{}", random.u64(..), &CORPUS[start..space_from(start + bytes)])
}

/// One caller's requests.
pub(crate) struct Caller {
    random: Rng,
    shape: Shape,
    prompts: Prompts,
    history: String,
    calls: usize,
}

impl Caller {
    pub(crate) fn new(shape: Shape, prompts: Prompts, seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), shape, prompts, history: String::new(), calls: 0 }
    }

    pub(crate) fn next_request(&mut self) -> Bytes {
        let bytes = self.shape.bytes;
        // A conversation grows from half the size to one and a half times it.
        if self.prompts == Prompts::Fresh || self.calls == CALLS_PER_CONVERSATION || self.history.len() > bytes * 3 / 2
        {
            (self.history, self.calls) = (String::new(), 0);
            let opening = if self.prompts == Prompts::Fresh { bytes } else { bytes / 2 };
            let count = (opening / 2048).clamp(1, 20) | 1;
            for number in 0..count {
                self.say(["user", "assistant"][number % 2], opening / count);
            }
        } else {
            self.say("user", bytes / CALLS_PER_CONVERSATION);
        }
        self.calls += 1;
        let stream = if self.shape.stream { r#""stream":true,"stream_options":{"include_usage":true},"# } else { "" };
        format!(r#"{{{stream}"model":"gpt-4o","messages":[{}]}}"#, &self.history[1..]).into()
    }

    pub(crate) fn hear(&mut self, reply: &str) {
        self.history.extend([r#",{"role":"assistant","content":""#, reply, r#""}"#]);
    }

    fn say(&mut self, role: &str, bytes: usize) {
        self.history.extend([r#",{"role":""#, role, r#"","content":""#, &text(&mut self.random, bytes), r#""}"#]);
    }
}
