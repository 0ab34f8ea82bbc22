use serde_json::json;
use tracekeep_redact::{Kind, Redactor, Schema};

fn redact(text: &str) -> String {
    Redactor::default().redact(text.to_owned()).to_string()
}

const IDENTIFIERS: [(&str, &str); 22] = [
    ("kim@example.org", "[EMAIL]"),
    ("Kim.O'Neil+bills@mail.example.co.uk", "[EMAIL]"),
    ("jürgen@münchen.example", "[EMAIL]"),
    ("kim%40example.org", "[EMAIL]"),
    ("kim%2540example.org", "[EMAIL]"),
    (r"kim\u0040example.org", "[EMAIL]"),
    ("ｋｉｍ＠example.org", "[EMAIL]"),
    ("+14155550123", "[PHONE]"),
    ("+44 (0)20 7946 0958", "[PHONE]"),
    ("(415) 555-0123", "[PHONE]"),
    ("1-415-555-0123x204", "[PHONE]"),
    ("415.555.0123", "[PHONE]"),
    ("020 7946 0958", "[PHONE]"),
    ("13800138000", "[PHONE]"),
    ("138 0013 8000", "[PHONE]"),
    ("１３８００１３８０００", "[PHONE]"),
    ("010-62345678", "[PHONE]"),
    ("4111111111111111", "[CARD]"),
    ("4111 1111 1111 1111", "[CARD]"),
    ("5555-5555-5555-4444", "[CARD]"),
    ("3782 822463 10005", "[CARD]"),
    ("4111%201111%201111%201111", "[CARD]"),
];

#[test]
fn identifiers_are_masked_whatever_stands_beside_them() {
    let settings =
        [("", ""), ("use ", "."), ("请发到", "谢谢"), ("(", ")"), (r#"{\"a\":\"x\n"#, r#"\"}"#), ("?q=", "&n=1")];
    for (value, mask) in IDENTIFIERS {
        for (before, after) in settings {
            assert_eq!(redact(&format!("{before}{value}{after}")), format!("{before}{mask}{after}"));
        }
    }
}

#[test]
fn other_numbers_and_code_stay_readable() {
    for text in [
        "sku 5550912837, at 1790000000, release 2.10.4.1",
        "commit 4111111111111111a94a8fe5ccb19ba61c4c0873",
        "at 1790000000123 or 1790000000123456789",
        "on 2027-01-01 10:30:00 +0800, or 01.02.2027 10",
        "pi is +3.1415926535, x = 0.4111111111111111",
        "4111 1111 1111 1112",
        "550e8400-e29b-41d4-a716-446655440000",
        "logo@2x.png, react@18.2.0, @property, a @ b",
        "100 200 3000 400 500 6000",
        "the call took 12345678 ns; tool_call_id 12345678",
    ] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn neighbouring_numbers_are_told_apart() {
    assert_eq!(redact("4111 1111 1111 1111 12/27"), "[CARD] 12/27");
    assert_eq!(redact("order 7 4111111111111111"), "order 7 [CARD]");
    assert_eq!(redact("415-555-0123 415-555-0124"), "[PHONE] [PHONE]");
}

#[test]
fn a_label_makes_a_bare_number_a_phone() {
    assert_eq!(redact("call me back on 5550912837"), "call me back on [PHONE]");
    assert_eq!(redact("电话是62345678"), "电话是[PHONE]");
    let redacted = Redactor::default().redact(json!({"homePhone": "5550912837", "sku": "5550912837"}));
    assert_eq!(*redacted, json!({"homePhone": "[PHONE]", "sku": "5550912837"}));
}

#[test]
fn json_is_scanned_in_keys_numbers_and_lists() {
    let value =
        json!({"a@example.org": 1, "b@example.org": 2, "n": 4111111111111111_u64, "to": ["team", "c@example.org"]});
    let redacted = Redactor::default().redact(value);
    assert_eq!(*redacted, json!({"[EMAIL]": 1, "[EMAIL]#1": 2, "n": "[CARD]", "to": ["team", "[EMAIL]"]}));
    assert_eq!(redacted.counts().iter().collect::<Vec<_>>(), [(Kind::Email, 3), (Kind::Card, 1)]);
}

#[test]
fn the_pci_schema_masks_values_by_their_key() {
    let pci = Redactor::new(Schema::named("pci"));
    let value = json!({"cardHolder": "A. Buyer", "cvc": 123, "note": "CVV: 123, thanks", "form": "card[cvc]=123&a=1"});
    let masked = json!({
        "cardHolder": "[REDACTED]", "cvc": "[REDACTED]", "note": "CVV: [REDACTED], thanks", "form": "card[cvc]=[REDACTED]&a=1",
    });
    assert_eq!(*pci.redact(value.clone()), masked);
    assert_eq!(*Redactor::default().redact(value.clone()), value);
}

#[test]
fn credentials_are_masked_under_every_policy() {
    let redacted = Redactor::default().redact(json!({"client_secret": "s3", "password": {"type": "string"}}));
    assert_eq!(*redacted, json!({"client_secret": "[REDACTED]", "password": {"type": "string"}}));
    assert_eq!(redact("see /a?api_key=k1&n=1"), "see /a?api_key=[REDACTED]&n=1");
    assert_eq!(redact(r#"{"access_token": "t1"}"#), r#"{"access_token": "[REDACTED]"}"#);
    for (text, masked) in [
        ("?db_password=two%20words%26more&n=1", "?db_password=[REDACTED]&n=1"),
        ("access_token=t1&scope=repo", "access_token=[REDACTED]&scope=repo"),
        (r#"{"stripeApiKey":"a\"b","n":1}"#, r#"{"stripeApiKey":"[REDACTED]","n":1}"#),
        (r#"{\"pwd\":\"a\\\"b\"}"#, r#"{\"pwd\":\"[REDACTED]\"}"#),
        ("postgres://app:p%40ss@db:5432/shop", "postgres://app:[REDACTED]@db:5432/shop"),
    ] {
        assert_eq!(redact(text), masked);
    }
    assert_eq!(
        *Redactor::default().redact(json!({"password": {"type": "plain", "text": "p"}})),
        json!({"password": "[REDACTED]"})
    );
    assert_eq!(redact("def login(password: str)"), "def login(password: str)");
}

#[test]
fn findings_in_any_text_are_ordered_ranges_of_whole_characters() {
    let pieces = [
        "@", ".", "-", " ", "(", ")", "+", "\\", "%", "u", "n", "0", "41", "555", "4111", "é", "谢", "１", "\u{a0}",
        "\"", "org", "cvv", ":", "x", "\\u8ba2", "%E8",
    ];
    let (redactor, mut random) = (Redactor::new(Schema::named("pci")), fastrand::Rng::with_seed(1));
    for _ in 0..20_000 {
        let mut noise = || (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        let (before, after) = (noise(), noise());
        let (planted, _) = IDENTIFIERS[random.usize(..IDENTIFIERS.len())];
        let text = format!("{before}\n{planted}\n{after}");
        let found = redactor.find(&text);
        assert!(found.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start), "{text:?}");
        assert!(found.iter().all(|finding| text.get(finding.range.clone()).is_some()), "{text:?}");
        let start = before.len() + 1;
        let covers = |range: &std::ops::Range<usize>| range.start <= start && start + planted.len() <= range.end;
        assert!(found.iter().any(|finding| covers(&finding.range)), "{text:?}");
    }
}
