//! Finds a credential after a word that announces it with no `:` or `=`: in a sentence, an SQL
//! statement, a call, or a file such as `.netrc`.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use super::key::{CredentialKey, is_listed, split_last_word};
use super::literal::{is_generated, is_secret_of_kind};
use super::reader::{
    self, QUOTES, first_word, head, opens_string, skip_blanks, tail, trim_punctuation, word_at,
};
use super::unquoted::{self, ValueSetting};
use super::{form_input, named_value};
use crate::fold::Folded;
use crate::pairs::{self, TrailingKey};

/// Every key that is looked for here has one of these in it.
const STEMS: [&str; 12] = [
    "pass",
    "pwd",
    "key",
    "token",
    "secret",
    "jwt",
    "cookie",
    "credential",
    "signature",
    "authorization",
    "bearer",
    "identified",
];
const CHINESE_KEYS: [&str; 8] = [
    "密码",
    "密碼",
    "口令",
    "密钥",
    "秘钥",
    "私钥",
    "令牌",
    "授权码",
];
const MAX_KEY_BYTES: usize = 64;
/// "password for the staging database is" has this many words before its verb.
const MAX_WORDS_BEFORE_VERB: usize = 5;
/// 已经被重置为 has this many characters.
const MAX_CHINESE_VERB_CHARS: usize = 6;
/// The second argument of these functions is the value of the key that the first one names.
const SETTERS: &str = "add append default define env fetch get getenv header property put set \
    setdefault setenv variable";

/// A sentence about an option goes on with one of these words.
const WORDS_AFTER_OPTION: &str = "and argument as can flag for if in instead is on option options or parameter to was when will with";

/// The search is about twice as fast for up to 32 patterns, so text in ASCII has a list of its own.
static ASCII_STEM_FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| stem_finder(&[]));
static STEM_FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| stem_finder(&CHINESE_KEYS));

fn stem_finder(more: &[&str]) -> AhoCorasick {
    let mut spellings: Vec<_> = more.iter().map(|key| (*key).to_owned()).collect();
    spellings.push("SecureString".to_owned());
    for stem in STEMS {
        spellings.push(stem.to_uppercase());
        // Without its first letter, a long stem is found whether or not that is a capital.
        if stem.len() > "token".len() {
            spellings.push(stem[1..].to_owned());
        } else {
            spellings.push(stem.to_owned());
            spellings.push(stem[..1].to_uppercase() + &stem[1..]);
        }
    }
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(spellings)
        .expect("the stems are few")
}

/// A credential's key, and where it ends in the text.
struct CredentialMention<'a> {
    folded: &'a Folded<'a>,
    kind: CredentialKey,
    written: TrailingKey<'a>,
    end: usize,
}

pub(super) fn find(folded: &Folded<'_>, secrets: &mut Vec<Range<usize>>) {
    let text = &*folded.text;
    let mut scanned = 0;
    let stems = if text.is_ascii() {
        &ASCII_STEM_FINDER
    } else {
        &STEM_FINDER
    };
    for stem in stems.find_iter(text) {
        if stem.start() < scanned {
            continue;
        }
        let is_ascii = text.as_bytes()[stem.start()].is_ascii();
        let is_key_byte =
            |byte: &u8| is_ascii && (byte.is_ascii_alphanumeric() || b"_-".contains(byte));
        let ending = text[stem.end()..]
            .bytes()
            .take(MAX_KEY_BYTES)
            .take_while(is_key_byte);
        scanned = stem.end() + ending.count();
        if let Some(secret) = locate_after(folded, scanned) {
            scanned = scanned.max(secret.end);
            secrets.push(secret);
        }
    }
}

fn locate_after(folded: &Folded<'_>, end: usize) -> Option<Range<usize>> {
    let text = &*folded.text;
    let written = pairs::last_word(&text[..end]);
    if written.key.eq_ignore_ascii_case("identified") {
        return locate_sql_password(folded, end);
    }
    if written.key.eq_ignore_ascii_case("ConvertTo-SecureString") {
        let start = skip_blanks(text, end);
        let skipped = if text[start..].starts_with("-String ") {
            "-String ".len()
        } else {
            0
        };
        return reader::argument(folded, start + skipped, |value| {
            is_secret_of_kind(CredentialKey::Password, value)
        });
    }
    if written.key.eq_ignore_ascii_case("bearer") {
        let token = trim_punctuation(first_word(head(text[end..].strip_prefix(' ')?)));
        return (is_generated(token) && !token.contains("://")).then(|| word_at(text, end + 1));
    }

    let kind = CredentialKey::of_words(&written)?;
    let name = written.preceding.len()..end;
    let mention = CredentialMention {
        folded,
        kind,
        written,
        end,
    };
    mention
        .locate_in_call()
        .or_else(|| named_value::locate(folded, kind, name))
        .or_else(|| mention.locate_fallback())
        .or_else(|| mention.locate_typed())
        .or_else(|| mention.locate_after_verb())
        .or_else(|| mention.locate_after_space())
}

/// Finds the password in `IDENTIFIED [WITH plugin] BY '…'`, which Oracle writes with no quotes.
fn locate_sql_password(folded: &Folded<'_>, end: usize) -> Option<Range<usize>> {
    let text = &*folded.text;
    let mut words = head(&text[end..]).split_inclusive(' ').skip(1);
    let mut start = end + 1;
    let mut word = words.next()?;
    if word.eq_ignore_ascii_case("with ") {
        start += word.len() + words.next()?.len();
        word = words.next()?;
    }
    if !text[end..].starts_with(' ') || !is_listed(word.trim_end(), "by as") {
        return None;
    }
    start += word.len();

    // "Rows are identified by 'id'" is prose, and a statement names a user.
    let statement = tail(&text[..end]);
    let lower_case = statement.to_ascii_lowercase();
    let names_user = ["create user ", "alter user ", "'@'"]
        .iter()
        .any(|sign| lower_case.contains(sign));
    if !names_user && !statement.ends_with("IDENTIFIED") {
        return None;
    }
    let is_secret =
        |value: &str| is_secret_of_kind(CredentialKey::Password, value) && value != "PASSWORD";
    reader::argument(folded, start, is_secret)
}

impl CredentialMention<'_> {
    fn rest(&self) -> &str {
        &self.folded.text[self.end..]
    }

    fn locate_string(&self, quote: usize) -> Option<Range<usize>> {
        if !opens_string(&self.folded.text[quote..]) {
            return None;
        }
        reader::quoted(self.folded, quote, |value| {
            is_secret_of_kind(self.kind, value)
        })
    }

    /// Finds the string in `setPassword("…")`, `getenv("DB_PASS", "…")` and `"--password", "…"`.
    fn locate_in_call(&self) -> Option<Range<usize>> {
        let TrailingKey { preceding, key } = self.written;
        if self.rest().starts_with('(') {
            let is_setter =
                key.starts_with("set") || key.starts_with("with") || key.starts_with("Set");
            let is_builder = matches!(key, "password" | "apiKey" | "PASSWORD");
            return self
                .locate_string(self.end + 1)
                .filter(|_| is_setter || is_builder);
        }

        let before_string = preceding.strip_suffix(QUOTES)?;
        let after_comma = self.rest().strip_prefix(QUOTES)?.strip_prefix(',')?;
        let is_setter = before_string.strip_suffix('(').is_some_and(|callee| {
            is_listed(split_last_word(pairs::last_word(callee).key).1, SETTERS)
        });
        let value = after_comma.trim_start();
        let is_option = key.starts_with("--") && !value.get(1..)?.starts_with('-');
        if !is_setter && !is_option {
            return None;
        }
        self.locate_string(self.folded.text.len() - value.len())
    }

    /// Finds the string in `process.env.DB_PASSWORD || "…"` and `getenv("DB_PASSWORD") or "…"`.
    fn locate_fallback(&self) -> Option<Range<usize>> {
        let rest = self.rest().trim_start_matches(['"', '\'', ')', ']']);
        let is_code = rest.len() < self.rest().len() || self.written.preceding.ends_with('.');
        let value = [" || ", " ?? ", " ?: ", " or "]
            .iter()
            .find_map(|operator| rest.strip_prefix(operator))?;
        // In prose, `"password" or "token"` lists two words.
        let is_list = rest.starts_with(" or ") && self.rest().len() - rest.len() == 1;
        self.locate_string(self.folded.text.len() - value.len())
            .filter(|_| is_code && !is_list)
    }

    fn locate_typed(&self) -> Option<Range<usize>> {
        if self.kind != CredentialKey::Password {
            return None;
        }
        self.locate_string(form_input::typed_string(&self.folded.text, self.end)?)
    }

    /// Finds the value in "my password is …" and 密码改成….
    fn locate_after_verb(&self) -> Option<Range<usize>> {
        let text = &*self.folded.text;
        let rest = self.rest().trim_start_matches(['`', '"', '\'', '*']);
        let value = strip_english_verb(rest).or_else(|| strip_chinese_verb(rest))?;
        let value = value.trim_start_matches([' ', ':', '*']);
        let start = text.len() - value.len();
        if opens_string(value) {
            let is_secret = |value: &str| match self.kind {
                CredentialKey::Password => is_secret_of_kind(self.kind, value),
                kind => unquoted::starts_with_secret(kind, ValueSetting::Sentence, value),
            };
            return reader::quoted(self.folded, start, is_secret);
        }

        // "Send the password to support" has no password in it.
        let setting = if text[..start].ends_with(" to ") {
            ValueSetting::Code
        } else {
            ValueSetting::Sentence
        };
        let is_address = setting == ValueSetting::Code
            && first_word(head(value))
                .rsplit_once('@')
                .is_some_and(|(_, host)| host.contains('.'));
        (!is_address && unquoted::starts_with_secret(self.kind, setting, value))
            .then(|| word_at(text, start))
    }

    /// Finds the value in `--password …`, `PASSWORD '…'`, `ENV API_KEY …` and 密码abc123.
    fn locate_after_space(&self) -> Option<Range<usize>> {
        let text = &*self.folded.text;
        let start = skip_blanks(text, self.end);
        let rest = &text[start..];
        let TrailingKey { preceding, key } = self.written;
        // "Pass" is mostly a verb, and `/etc/passwd` a file.
        let is_no_key = key.eq_ignore_ascii_case("pass") || preceding.ends_with('/');
        if is_no_key || (start == self.end && key.is_ascii()) || rest.starts_with([':', '=']) {
            return None;
        }

        // MySQL names the user in between: `SET PASSWORD FOR 'app'@'%' = '…'`.
        if key == "PASSWORD" && rest.starts_with("FOR ") {
            return self.locate_string(start + head(rest).find("= ")? + "= ".len());
        }
        if self.is_directive(rest) {
            return reader::argument(self.folded, start, |value| {
                // A manual writes `--password PASSWORD`.
                let is_metavariable = value
                    .bytes()
                    .all(|byte| byte.is_ascii_uppercase() || byte == b'_');
                !is_metavariable
                    && !value.starts_with(['=', '<', '[', '{'])
                    && is_secret_of_kind(self.kind, value)
            });
        }
        if opens_string(rest) && self.kind == CredentialKey::Password {
            return self.locate_string(start);
        }
        let quote = usize::from(opens_string(rest));
        let word = trim_punctuation(first_word(head(&rest[quote..])));
        unquoted::is_unmistakable(self.kind, word).then(|| word_at(text, start + quote))
    }

    /// Returns whether the key is an option or a setting, so that any word after it is its value.
    fn is_directive(&self, rest: &str) -> bool {
        let TrailingKey { preceding, key } = self.written;
        let nearby = tail(preceding);
        let line = nearby.rsplit('\n').next().unwrap_or_default().trim();
        let word = first_word(head(rest));
        let following = &rest[word.len()..];

        // In `-pMyPass`, the word is the value of a short option.
        let is_long_option = key.starts_with("--")
            || (key.starts_with('-') && !key.bytes().skip(2).any(|byte| byte.is_ascii_uppercase()));
        let is_option = is_long_option
            && !key.starts_with("--no-")
            && nearby.ends_with(' ')
            && !line.is_empty()
            && !is_listed(trim_punctuation(word), WORDS_AFTER_OPTION);
        let is_netrc = key == "password" && {
            let mut words = nearby.split_ascii_whitespace().rev();
            words.nth(1) == Some("login") && words.any(|word| matches!(word, "machine" | "default"))
        };
        let is_setting = (line.is_empty() && key == "requirepass")
            || matches!(line, "ENV" | "#define") && (opens_string(rest) || line == "ENV")
            || (line.ends_with(" set")
                && key.contains('_')
                && (following.is_empty() || following.starts_with(['\n', '"'])));
        is_option || is_netrc || is_setting
    }
}

/// Returns what follows "is", "was", "is now", "to", "for the admin is" or "I used was".
fn strip_english_verb(text: &str) -> Option<&str> {
    let mut rest = text.strip_prefix(' ')?;
    let remarks = ["for ", "of ", "I ", "we ", "you "];
    if remarks.iter().any(|word| rest.starts_with(word)) {
        let mut words = head(rest)
            .split_inclusive(' ')
            .take(MAX_WORDS_BEFORE_VERB + 1);
        let mut length = 0;
        loop {
            let word = words.next().filter(|word| !word.contains(['\n', ',']))?;
            if matches!(word, "is " | "is: " | "was ") {
                break;
            }
            length += word.len();
        }
        rest = &rest[length..];
    }
    let verbs = [
        "is now ",
        "is set to ",
        "has been reset to ",
        "has been changed to ",
        "is ",
        "is:",
        "was ",
        "to ",
    ];
    verbs.iter().find_map(|verb| rest.strip_prefix(verb))
}

/// Returns what follows a few characters that end in 是, 为 or 成.
fn strip_chinese_verb(text: &str) -> Option<&str> {
    let text = text.strip_prefix(' ').unwrap_or(text);
    let (offset, verb) = text
        .char_indices()
        .take(MAX_CHINESE_VERB_CHARS)
        .take_while(|(_, c)| !c.is_ascii() && c.is_alphabetic())
        .filter(|(_, c)| matches!(c, '是' | '为' | '為' | '成'))
        .last()?;
    Some(&text[offset + verb.len_utf8()..])
}
