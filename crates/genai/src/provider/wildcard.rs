//! Matches the patterns of the lists of hosts and paths. A `*` stands for any text without a
//! separator, and `**` for any text.

/// No provider has a longer host or path. The bound keeps backtracking cheap.
const MAX_TEXT_BYTES: usize = 2048;

/// The separator is a slash if the pattern starts with one, and otherwise a dot.
pub(super) fn matches_whole(pattern: &str, text: &str) -> bool {
    let separator = if pattern.starts_with('/') { b'/' } else { b'.' };
    text.len() <= MAX_TEXT_BYTES
        && matches(
            pattern.as_bytes(),
            text.as_bytes(),
            separator,
            &<[u8]>::is_empty,
        )
}

pub(crate) fn matches_end_of_path(pattern: &str, path: &str) -> bool {
    let end = &path.as_bytes()[path.len().saturating_sub(MAX_TEXT_BYTES)..];
    matches(pattern.as_bytes(), end, b'/', &|_| true)
}

/// Matches from the end. `may_precede` judges the text that is left when the pattern is used up.
fn matches(
    mut pattern: &[u8],
    mut text: &[u8],
    separator: u8,
    may_precede: &dyn Fn(&[u8]) -> bool,
) -> bool {
    loop {
        let (rest, longest) = match (pattern, text) {
            ([], _) => return may_precede(text),
            ([rest @ .., b'*', b'*'], _) => (rest, text.len()),
            ([rest @ .., b'*'], _) => (
                rest,
                text.iter()
                    .rev()
                    .take_while(|byte| **byte != separator)
                    .count(),
            ),
            ([rest @ .., wanted], [before @ .., last]) if wanted == last => {
                pattern = rest;
                text = before;
                continue;
            }
            _ => return false,
        };
        return (0..=longest)
            .any(|taken| matches(rest, &text[..text.len() - taken], separator, may_precede));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_star_stays_within_a_segment_and_two_do_not() {
        assert!(matches_end_of_path("/threads/*", "/v1/threads/t1"));
        assert!(!matches_end_of_path("/threads/*", "/v1/threads/t1/runs"));
        assert!(matches_end_of_path(
            "/vaults/**",
            "/v1/vaults/v/credentials/c"
        ));
        assert!(matches_whole("**.azure.com", "a.b.azure.com"));
        assert!(!matches_whole("*.azure.com", "a.b.azure.com"));
        assert!(!matches_whole("api.x.ai", "notapi.x.ai"));
    }
}
