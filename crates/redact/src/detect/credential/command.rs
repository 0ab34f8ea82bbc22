//! Finds passwords after the options whose meaning depends on the program, such as `-p` and `-u`.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::key::{CredentialKey, is_listed};
use super::literal::is_secret_of_kind;
use super::reader::{self, QUOTES, head, skip_blanks, tail};
use crate::fold::Folded;

/// How an option's argument holds a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ArgumentForm {
    /// `-p secret` or `-psecret`
    Whole,
    /// `-psecret`. After a space comes the name of a database.
    Attached,
    /// `-u user:secret`
    AfterUser,
    /// `-b name=secret`. Without a `=` it names a file.
    Cookies,
    /// `-b file user secret`, where the secret is the command's last word.
    LastWord,
}

struct SecretOption {
    option: &'static str,
    /// The programs or subcommands that take a secret after the option.
    programs: &'static str,
    form: ArgumentForm,
}

const fn option(option: &'static str, form: ArgumentForm, programs: &'static str) -> SecretOption {
    SecretOption {
        option,
        programs,
        form,
    }
}

const OPTIONS: [SecretOption; 14] = [
    option(
        "-p",
        ArgumentForm::Attached,
        "mysql mysqladmin mysqldump mysqlimport mysqlcheck mariadb mariadb-dump 7z 7za rar unrar",
    ),
    option(
        "-p",
        ArgumentForm::Whole,
        "sshpass login mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh cypher-shell",
    ),
    option(
        "-P",
        ArgumentForm::Whole,
        "sqlcmd bcp zip unzip mosquitto_pub mosquitto_sub ipmitool ssh-keygen",
    ),
    option("-", ArgumentForm::LastWord, "htpasswd"),
    option("-N", ArgumentForm::Whole, "ssh-keygen"),
    option(
        "-a",
        ArgumentForm::Whole,
        "redis-cli valkey-cli redis-benchmark",
    ),
    option(
        "-w",
        ArgumentForm::Whole,
        "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami",
    ),
    option("-a", ArgumentForm::AfterUser, "http https xh"),
    option("-u", ArgumentForm::AfterUser, "curl curl.exe"),
    option("-U", ArgumentForm::AfterUser, "curl curl.exe"),
    option("--user", ArgumentForm::AfterUser, "curl curl.exe etcdctl"),
    option("--proxy-user", ArgumentForm::AfterUser, "curl curl.exe"),
    option("-b", ArgumentForm::Cookies, "curl curl.exe"),
    option("--cookie", ArgumentForm::Cookies, "curl curl.exe"),
];
/// An option after one of these belongs to it, as the second `-p` does in `sshpass -p x ssh -p 22`.
const OTHER_PROGRAMS: &str = "ssh scp sftp rsync mkdir docker && || | ;";
/// How far in front of an option its program is looked for.
const MAX_COMMAND_BYTES: usize = 512;

static OPTION_START: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(" -"));

pub(super) fn find(folded: &Folded<'_>, secrets: &mut Vec<Range<usize>>) {
    let text = &*folded.text;
    for space in OPTION_START.find_iter(text.as_bytes()) {
        let start = space + 1;
        // Most such dashes are a list's or a sentence's.
        if text[start + 1..].starts_with(' ') {
            continue;
        }
        let secret = OPTIONS
            .iter()
            .filter(|listed| text[start..].starts_with(listed.option))
            .filter(|listed| listed.belongs_to_command(&text[..space]))
            .find_map(|listed| listed.locate(folded, start + listed.option.len()));
        secrets.extend(secret);
    }
}

impl SecretOption {
    fn belongs_to_command(&self, before: &str) -> bool {
        let reach = before.ceil_char_boundary(before.len().saturating_sub(MAX_COMMAND_BYTES));
        // A user and a password are a secret wherever curl is near, even across a body in quotes.
        let is_distinct = self.form == ArgumentForm::AfterUser && self.option != "-a";
        let command = if is_distinct {
            &before[reach..]
        } else {
            last_command(tail(before))
        };
        let words = command.rsplit([' ', '\n', '\t', '/', '"', '\'', '`', '(']);
        let mut words = words.filter(|word| !word.is_empty() && !word.starts_with('-'));
        let is_program = |word: &&str| {
            is_listed(word, self.programs) || (!is_distinct && is_listed(word, OTHER_PROGRAMS))
        };
        words
            .find(is_program)
            .is_some_and(|word| is_listed(word, self.programs))
    }

    fn locate(&self, folded: &Folded<'_>, option_end: usize) -> Option<Range<usize>> {
        let text = &*folded.text;
        if self.form == ArgumentForm::LastWord {
            return locate_last_word(folded, option_end);
        }
        let is_long = self.option.starts_with("--");
        let has_equals = is_long && text[option_end..].starts_with('=');
        let start = skip_blanks(text, option_end + usize::from(has_equals));
        let is_attached = start == option_end;
        if (is_attached && is_long) || (!is_attached && self.form == ArgumentForm::Attached) {
            return None;
        }

        let is_password = |value: &str| is_secret_of_kind(CredentialKey::Password, value);
        let argument = reader::argument(folded, start, |argument| match self.form {
            ArgumentForm::Whole | ArgumentForm::Attached | ArgumentForm::LastWord => {
                !is_port_mapping(argument) && is_password(argument)
            }
            ArgumentForm::AfterUser => argument
                .split_once(':')
                .is_some_and(|(_, password)| is_password(password)),
            ArgumentForm::Cookies => argument.contains('='),
        })?;
        let user_length = match self.form {
            ArgumentForm::AfterUser => text[argument.clone()].find(':')? + 1,
            _ => 0,
        };
        Some(argument.start + user_length..argument.end)
    }
}

/// Finds the password of `htpasswd`, which takes one as an argument if its options have a `b`.
fn locate_last_word(folded: &Folded<'_>, options: usize) -> Option<Range<usize>> {
    let command = head(&folded.text[options..])
        .split(['\n', '|', '>', '`'])
        .next()?;
    let command = command.split(" &&").next()?.trim_end();
    let (letters, arguments) = command.split_once(' ')?;
    let operands = arguments.split(' ').filter(|word| !word.starts_with('-'));
    let file_and_user = if letters.contains('n') { 1 } else { 2 };
    if !letters.contains('b') || operands.count() <= file_and_user {
        return None;
    }
    let last_word = match command.strip_suffix(QUOTES) {
        Some(inside) => inside.rfind(&command[inside.len()..])?,
        None => command.rfind(' ')? + 1,
    };
    reader::argument(folded, options + last_word, |value| {
        is_secret_of_kind(CredentialKey::Password, value)
    })
}

/// A command goes on in a line that is indented or follows a backslash.
fn last_command(text: &str) -> &str {
    let starts_command = |offset: &usize| {
        !text[..*offset].ends_with('\\')
            && text[offset + 1..].starts_with(|c: char| !c.is_whitespace())
    };
    let line_break = text
        .rmatch_indices('\n')
        .map(|(offset, _)| offset)
        .find(starts_command);
    &text[line_break.unwrap_or(0)..]
}

/// In `docker run --name mongo -p 27017:27017`, the program's name is only a container's.
fn is_port_mapping(argument: &str) -> bool {
    argument.contains(':')
        && argument
            .bytes()
            .all(|byte| byte.is_ascii_digit() || b":.".contains(&byte))
}
