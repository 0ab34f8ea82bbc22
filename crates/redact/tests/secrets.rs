//! Which secrets the default redactor masks, and what it leaves readable beside them.
//!
//! Tokens are made at run time, so that no secret scanner flags this file.
#![cfg(test)]

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};
use tracekeep_redact::{Redactor, is_secret_parameter};

const ALNUM: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const HEX: &str = "0123456789abcdef";

fn redact(text: &str) -> String {
    Redactor::for_secrets().redact(text.to_owned()).to_string()
}

fn redact_json(value: Value) -> Value {
    Value::clone(&Redactor::default().redact(value))
}

fn noise(random: &mut Rng, alphabet: &str, length: usize) -> String {
    (0..length)
        .map(|_| char::from(alphabet.as_bytes()[random.usize(..alphabet.len())]))
        .collect()
}

/// Puts each secret at each template's `§`, in plain text and inside a JSON string, and returns the
/// results in which anything but exactly the secret was masked.
fn misses(templates: &[&str], secrets: &[&str]) -> Vec<String> {
    let mut misses = Vec::new();
    for template in templates {
        for secret in secrets {
            let text = template.replace('§', secret);
            let expected = template.replace('§', "[CREDENTIAL]");
            let as_json = |text: &str| json!({"output": format!("ok\n{text}")}).to_string();
            if redact(&text) != expected {
                misses.push(redact(&text));
            } else if redact(&as_json(&text)) != as_json(&expected) {
                misses.push(redact(&as_json(&text)));
            }
        }
    }
    misses
}

#[track_caller]
fn assert_masked(templates: &[&str], secrets: &[&str]) {
    let misses = misses(templates, secrets);
    assert!(misses.is_empty(), "{misses:#?}");
}

#[track_caller]
fn assert_readable(texts: &[&str]) {
    assert_masked(texts, &[""]);
}

const PASSWORDS: [&str; 8] = [
    "hunter2",
    "xKqPzRmWvTnLbHcY",
    "MyStrongPass",
    "swordfish",
    "AdminPass2",
    "S3cr3t!pw#9",
    "blue_Horse_42",
    "88664422",
];

#[test]
fn passwords_in_configuration_are_masked() {
    assert_masked(
        &[
            "DB_PASS=§\nDB_HOST=db",
            "export PGPASSWORD=§ && psql",
            "SMTP_PW=§",
            "ADMIN_PASSWORD_2='§'",
            "environment:\n  - MYSQL_ROOT_PASSWORD=§\n  - A=1",
            "environment:\n  POSTGRES_PASSWORD: §\n",
            "auth:\n  rootPassword: § # change it\n",
            "password: §",
            "password: |\n  §\nuser: app",
            "db:\n  password: >-\n    §\n  user: app",
            "[db]\npassword = §\n",
            "[smtp]\n\tpassword = §\n",
            "password: &shared §\n",
            "  password    = \"§\"\n  user        = \"app\"\n",
            "spring.datasource.password=§\n",
            "master_password = \"§\"",
            "variable \"db_password\" {\n  type = string\n  default = \"§\"\n}",
            "Server=db;User Id=sa;Password=§;Initial Catalog=shop",
            "Password=§;",
            "DRIVER={ODBC};UID=sa;PWD=§;",
            "jdbc:sqlserver://db;user=sa;password=§;encrypt=true",
            "jdbc:mysql://db/shop?user=app&password=§&ssl=true",
            "jdbc:oracle:thin:scott/§@db:1521/orcl",
            "host=db user=app password=§ dbname=shop",
            "app:§@tcp(db:3306)/shop",
            "redis://:§@cache:6379/0",
            "machine example.org login kim password §\n",
            "machine example.org\n  login kim\n  password §\n",
            "db.internal:5432:shop:app:§\n",
            "*:*:*:postgres:§",
            "requirepass §\n",
            "ENV DB_PASSWORD §\n",
            "echo ${DB_PASSWORD:-§}",
            "<add key=\"ClearTextPassword\" value=\"§\" />",
            "<name>fs.password</name>\n<value>§</value>",
            "env:\n- name: DB_PASSWORD\n  value: §\n- name: DB_USER\n  value: app",
            "env:\n- value: \"§\"\n  name: DB_PASSWORD\n",
            "[{\"name\": \"DB_PASSWORD\", \"value\": \"§\"}, {\"name\": \"A\", \"value\": \"b\"}]",
            "ParameterKey=DBPassword,ParameterValue=§ --region eu",
        ],
        &PASSWORDS,
    );
}

#[test]
fn passwords_in_commands_code_and_sql_are_masked() {
    assert_masked(
        &[
            "const secret = process.env.JWT_SECRET || '§';",
            r#"login(os.environ.get("DB_PASSWORD") or "§")"#,
            "mysql -u root -p§ shop",
            "mysqldump -uroot -p'§' shop",
            "sshpass -p § ssh -p 2222 host",
            "docker login -u kim -p § registry",
            "htpasswd -b /etc/nginx/users kim §",
            "htpasswd -nbB kim '§' > users",
            "$pw = ConvertTo-SecureString '§' -AsPlainText -Force",
            "ConvertTo-SecureString -String \"§\" -AsPlainText",
            "  ~ password = \"§\" -> \"§\"",
            "redis-cli -h cache -a § ping",
            "sqlcmd -S db -U sa \\\n  -P '§'",
            "tool --db-password § --verbose",
            "tool --password=§",
            "helm install --set auth.password=§,auth.user=app",
            "echo '§' | sudo -S ls",
            "echo § | docker login --password-stdin",
            "get(url, auth=(\"app\", \"§\"))",
            "server.login('app', '§')",
            "SET PASSWORD FOR 'app'@'%' = '§';",
            "User{id=1, password=§}",
            "const PASSWORD: &str = \"§\";",
            "keytool -list -storepass §",
            "curl --user=kim:§ https://a.test",
            "kubectl create secret generic db --from-literal=password=§",
            "[\"tool\", \"--password\", \"§\"]",
            "CREATE ROLE app WITH LOGIN PASSWORD '§';",
            "alter user app with encrypted password '§';",
            "CREATE USER app IDENTIFIED BY '§';",
            "ALTER USER app IDENTIFIED WITH caching_sha2_password BY '§';",
            "CREATE USER app IDENTIFIED BY §;",
            "password: str = \"§\"",
            "password := \"§\"",
            "connect(user='app', password=b'§')",
            "auth: { user: 'app', pass: '§' }",
            "source.setPassword(\"§\");",
            "define('DB_PASSWORD', '§');",
            "os.getenv(\"DB_PASS\", \"§\")",
            "#define WIFI_PASSWORD \"§\"",
        ],
        &PASSWORDS,
    );
}

#[test]
fn a_password_that_a_browser_agent_types_is_masked() {
    assert_masked(
        &[
            "await page.fill('#password', '§');",
            "await page.getByLabel('Password').fill('§');",
            r#"driver.find_element(By.ID, "password").send_keys("§")"#,
            r#"{"element":"Password textbox","ref":"e12","text":"§"}"#,
        ],
        &PASSWORDS,
    );
    assert_eq!(
        redact_json(json!({"selector": "#password", "value": "swordfish"})),
        json!({"selector": "#password", "value": "[CREDENTIAL]"})
    );
    assert_readable(&[
        r#"{"element":"Email textbox","text":"swordfish"}"#,
        r#"Use "password" or "token" as the grant."#,
        "existingSecret: postgres-credentials\nimagePullSecret: \"regcred-prod\"",
    ]);
}

#[test]
fn a_generated_passwords_brackets_and_commas_are_no_syntax() {
    assert_masked(
        &["DB_PASS=§\n", "  password: §\n", "my password is § ok"],
        &["h(O!n,Xo=H3+V)5u", "[k;a2=D^3X]q7Lp", "x4P<h>O#Ui7&Xg"],
    );
}

#[test]
fn passwords_in_sentences_are_masked() {
    assert_masked(
        &[
            "my password is §.",
            "The password for the admin account is §, thanks",
            "Your temporary password is: §",
            "change my password to \"§\" please",
            "**Password:** §\n",
            "Login: app, Password: §, Port: 22",
            "数据库密码：§",
            "密码已经改成§，请查收",
            "WiFi密碼是 §",
        ],
        &PASSWORDS,
    );
    assert_masked(
        &["log in with password § please", "账号admin 密码§"],
        &["hunter2", "88664422"],
    );
    assert_masked(&["passphrase: §\n"], &["correct horse battery staple"]);
    let phrase = "ripple lamp orbit canyon velvet maple tiger ocean fabric lunar pencil stove";
    assert_masked(&["mnemonic: §\n", "SEED_PHRASE=\"§\""], &[phrase]);
}

#[test]
fn a_password_is_masked_to_its_end() {
    assert_masked(
        &["A=1\nDB_PASS=§\n", "password: §\n"],
        &["ab'cd9", "pässwörd1"],
    );
    assert_masked(&["docker run -e 'DB_PASS=§' app"], &["two words"]);
    assert_masked(&["UID=sa;Pwd=§;"], &["{ab;cd1}"]);
    assert_masked(&["?sv=2020&sig=§&a=1"], &["abc%2Bdef%3D"]);
}

#[test]
fn a_variable_for_a_key_may_hold_one_that_a_person_chose() {
    assert_masked(
        &["REDIS_AUTH=§", "MAPS_KEY=\"§\""],
        &["hunter22", "my-secret-value"],
    );
    assert_readable(&["STORAGE_KEY = \"user_prefs_v2\""]);
}

#[test]
fn a_urls_password_may_have_any_punctuation() {
    assert_masked(
        &[
            "postgres://app:§@db.example.org:5432/shop",
            "see amqp://app:§@mq now",
        ],
        &["hunter2", "p@ss", "a#b?c", "a:b"],
    );
    assert_masked(
        &["postgres://app:§@db:5432/shop"],
        &["Xk9/mQ2", "/Xk9/m+Q2=", "1234/ab"],
    );
}

#[test]
fn generated_secrets_are_masked_after_any_key_that_may_hold_one() {
    let mut random = Rng::with_seed(1);
    let secrets: Vec<_> = (0..5)
        .flat_map(|_| {
            let base64 = noise(&mut random, &format!("{ALNUM}+/"), 42) + "==";
            [
                noise(&mut random, HEX, 32),
                noise(&mut random, ALNUM, 24),
                base64,
            ]
        })
        .collect();
    assert_masked(
        &[
            "SECRET_KEY_BASE=§",
            "AZURE_OPENAI_KEY=§\n",
            "API_KEY_BACKUP=§",
            "APP_KEY=§",
            "user:\n    client-key-data: §\n",
            "AccountName=shop;AccountKey=§;EndpointSuffix=core.windows.net",
            "SharedAccessKeyName=root;SharedAccessKey=§",
            "[default]\naws_secret_access_key = §\naws_session_token = §",
            "aws configure set aws_secret_access_key §",
            "//registry.npmjs.org/:_authToken=§",
            "_auth=§",
            "{\"auths\": {\"ghcr.io\": {\"auth\": \"§\"}}}",
            "> x-api-key: §\n",
            "OCP-APIM-SUBSCRIPTION-KEY: §",
            "proxy-authorization: basic §",
            "sent Bearer § to it",
            "vault login --token §",
            "PrivateKey = §\n",
            "NONCE_SALT='§'",
            "the API key is §.",
            "{\"kty\": \"EC\", \"d\": \"§\"}",
            "{\"token\": \"§\"}",
            "令牌：§",
        ],
        &secrets.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    assert_masked(&["https://§@o1.ingest/42"], &[&secrets[0]]);
}

#[test]
fn cookies_are_masked_to_the_end_of_their_header() {
    assert_masked(
        &[
            "Cookie: §\nHost: a",
            "> cookie: §\n",
            "< SET-COOKIE: §\n",
            "curl -H 'Cookie: §' a.test",
            "curl -b '§' a.test",
        ],
        &["sid=9f8e; theme=dark", "a=\"b\"; sid=9f8e"],
    );
}

#[test]
fn password_hashes_are_masked() {
    let mut random = Rng::with_seed(2);
    let mut digest = |length| noise(&mut random, ALNUM, length);
    let hashes = [
        format!("$2y$10${}", digest(53)),
        format!("$6${}${}", digest(16), digest(86)),
        format!("$y$j9T${}${}", digest(22), digest(43)),
        format!("$apr1${}${}", digest(8), digest(22)),
        format!(
            "$argon2id$v=19$m=65536,t=3,p=4${}${}",
            digest(22),
            digest(43)
        ),
        format!("pbkdf2_sha256$600000${}${}=", digest(22), digest(43)),
        format!("{{SHA}}{}=", digest(27)),
    ];
    assert_masked(
        &["kim:§:19000:0:99999:7:::", "§"],
        &hashes.each_ref().map(String::as_str),
    );
}

#[test]
fn every_value_of_a_kubernetes_secret_is_masked() {
    assert_masked(
        &[
            "apiVersion: v1\ndata:\n  dsn: §\n  other: §\nkind: Secret\nmetadata:\n  name: db\n",
            "kind: Secret\nstringData:\n  a: \"§\"\n  b: |\n    §\n---\nkind: ConfigMap\ndata:\n  a: b\n",
            "items:\n- data:\n    a: b\n  kind: ConfigMap\n- data:\n    a: §\n  kind: Secret\n- data:\n    a: b\n",
            "     9\tkind: Secret\n    10\tdata:\n    11\t  a: §\n    12\ttype: Opaque\n",
            "{\"data\": {\"dsn\": \"§\"}, \"kind\": \"Secret\", \"type\": \"Opaque\"}",
        ],
        &["YWRtaW4="],
    );
}

#[test]
fn parsed_json_is_judged_by_its_keys_and_the_fields_beside_them() {
    let document = |secret: &str| {
        json!({
            "env": [{"name": "DB_PASSWORD", "value": secret}, {"name": "DB_USER", "value": "app"}],
            "manifest": {"data": {"dsn": secret}, "kind": "Secret", "type": "Opaque"},
            "headers": {"X-Shop": secret, "Content-Type": "text/plain"},
            "token": secret,
            "dbPass": secret,
        })
    };
    assert_eq!(redact_json(document("hunter2")), document("[CREDENTIAL]"));
}

#[test]
fn json_that_holds_no_secret_stays_whether_parsed_or_not() {
    for value in [
        json!({"token": "USDC"}),
        json!({"token": {"symbol": "stETH", "decimals": 18}}),
        json!({"token": " the", "next_token": "ing", "max_token": 4096}),
        json!({"eos_token": "</s>", "pad_token": "[PAD]", "bos_token": "<|begin_of_text|>"}),
        json!({"function_signature": "transfer(address,uint256)", "signature": "def f(x): ..."}),
        json!({"password": "required", "has_password": true, "api_key": ""}),
        json!({"password": ["must have at least 8 characters"]}),
        json!({"password": {"$ref": "#/defs/Password"}, "secret": {"secretName": "db"}}),
        json!({"api_key": "${OPENAI_API_KEY}", "client_secret": "<your secret>"}),
        json!({"private_key": "/etc/ssl/private/server.key", "pwd": "/app"}),
        json!({"cache_key": "9f8e7d6c5b4a39281706", "key": "uploads/9f8e7d6c5b4a3928.png"}),
        json!({"headers": ["Item", "Price"], "credentials": "same-origin"}),
    ] {
        assert_eq!(redact_json(value.clone()), value);
        assert_readable(&[&value.to_string()]);
    }
}

#[test]
fn code_placeholders_and_prose_about_secrets_stay() {
    assert_readable(&[
        "password: \"required\"",
        "PWD=/home/dev/project\nOLDPWD=/tmp",
        "code=200",
        "GET /a?code=404&token=USDC&key=name",
        "def login(user: str, password: Optional[str] = None, token: Token | None = None):",
        "    password: SecretStr\n    api_key: str\n",
        "pub password: Option<String>,\npassword: &str,\npassword: String!",
        "    self.password = password\n    password = hashed\n",
        "connect(password=password, token=token, api_key=settings.API_KEY)",
        "const user = { password: hashedPassword, secret: process.env.SECRET }",
        "password = os.environ[\"DB_PASSWORD\"]",
        "password = var.db_password",
        "if not password: raise ValueError",
        "url = \"/login?token=\" + token + \"&password=\" + password",
        "headers = {\"Authorization\": f\"Bearer {token}\"}",
        "DB_PASSWORD=${DB_PASSWORD}\nAPI_KEY=$(cat key)\nTOKEN=\nSECRET=<your secret>",
        "OPENAI_API_KEY=your-key-here\nAPI_KEY=sk-...\nPASSWORD=********",
        "password: {{ .Values.password | quote }}\ntoken: ${{ secrets.TOKEN }}",
        "password: !secret db\n",
        "Moved(\"Cookie\", \"jar\"),\nMoved(\"parser\", \"html\"),",
        "from auth import (\n    api_key,\n    Client,\n    Error,\n)",
        "WORDS = [\n    'PASSWORD', 'PAUSE',\n    'PRINT', 'PUT',\n]",
        "    pass  # Nothing is left to do.",
        "grep -i password | wc -l",
        "DB_PASSWORD_FILE=/run/secrets/db\nTOKEN_URL=https://a.test/token\nMAX_TOKENS=4096",
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef:\n      name: db-secret\n      key: password\n- name: A\n  value: plain",
        "postgres://app:${DB_PASSWORD}@db.example.org/shop",
        "http://localhost:3000/@kim, docker://app:v1@sha256:9f8e",
        "--- PASS: TestLogin2 (0.01s)\nproxy_pass http://app;",
        ":param password: The password to log in with.",
        "The password is incorrect. My password is not working. The password was changed.",
        "Use the --password option, or send the password to support.",
        "usage: tool [--password PASSWORD] --token TOKEN",
        "Rows are identified by 'id'. Pass `timeout=3` to it.",
        r#"{"jsonwebtoken": "^9.0.2", "cookie": {"version": "0.6.0"}, "input_token": "NextToken"}"#,
        "function derive(password: Uint8Array, private_key: rsa.RSAPrivateKey)",
        "constructor({password:e,rawPassword:t}){super()}",
        "mysql -u root -p shop; mkdir -p out; docker run --name mongo -p 27017:27017 mongo",
        "密码是必填项，密码：不能为空，密码长度为8-20位",
    ]);
}

#[test]
fn remotes_products_and_versions_are_no_email_addresses() {
    let redact = |text: &str| Redactor::default().redact(text.to_owned()).to_string();
    for text in [
        "git clone git@github.com:acme/shop.git",
        "ssh -T git@github.com",
        "ssh://git@code.example.org/shop",
        "scp a root@db.example.org:/srv",
        "scores = q@k.transpose(-2, -1); y = x@layer.weight; q@k.transpose",
        "12@app.route(\"/\")",
        "pkg@1.2, pkg@1.2.0-rc.final, checkout@v4.1.tar.gz",
        "postgres://app:$PASSWORD@db.example.org/shop",
    ] {
        assert_eq!(redact(text), text);
    }
    for address in [
        "kim@163.com",
        "git@kim.dev",
        "a@b.co",
        "kim@corp.internal",
        "kim@self.com",
    ] {
        assert_eq!(redact(&format!("{address}(工作): hi")), "[EMAIL](工作): hi");
    }
    assert_eq!(
        redact("http://a.test:80/?to=kim@example.org"),
        "http://a.test:80/?to=[EMAIL]"
    );
}

#[test]
fn a_parameter_is_judged_by_its_value_too() {
    assert!(is_secret_parameter("code", "4f9a1c7e2b"));
    assert!(is_secret_parameter("user[password]", "sesame"));
    assert!(!is_secret_parameter("code", "200"));
    assert!(!is_secret_parameter("code", "invalid_request"));
}

/// Makes a token from the notation of `vendors.txt`.
fn sample_token(shape: &str, random: &mut Rng) -> String {
    let mut pieces = shape.split('{');
    let mut token = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (run, literal) = piece.split_once('}').unwrap();
        let (alphabet, length) = run.split_once(':').unwrap();
        let alphabet = match alphabet {
            "digit" => &HEX[..10],
            "hex" => HEX,
            "upper" => &ALNUM[..26],
            _ => ALNUM,
        };
        let length: usize = length.trim_end_matches('+').parse().unwrap();
        token += &noise(random, alphabet, length - 1);
        token += "7";
        token += literal;
    }
    token
}

#[test]
fn every_listed_vendors_tokens_are_masked_whole() {
    let mut random = Rng::with_seed(3);
    let vendors: Vec<_> = include_str!("../src/detect/token/vendors.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    assert!(vendors.len() >= 130, "{}", vendors.len());

    for shape in vendors
        .iter()
        .flat_map(|line| line.split_whitespace().skip(1))
    {
        let token = sample_token(shape, &mut random);
        assert_eq!(redact(&format!("用{token}吧")), "用[API_KEY]吧", "{shape}");
        assert_eq!(
            redact(&format!("use {token}.")),
            "use [API_KEY].",
            "{shape}"
        );
    }
}

#[test]
fn private_keys_in_base64_are_masked_and_certificates_are_not() {
    use base64::Engine;

    let body = noise(&mut Rng::with_seed(4), ALNUM, 200);
    let encode = |label: &str| {
        base64::prelude::BASE64_STANDARD.encode(format!("-----BEGIN {label}-----\n{body}"))
    };
    for kind in ["", "RSA ", "EC ", "OPENSSH ", "ENCRYPTED "] {
        let key = encode(&format!("{kind}PRIVATE KEY"));
        assert_eq!(redact(&format!("got {key} back")), "got [PRIVATE_KEY] back");
        let wrapped = format!(
            "{}\n{}\n{}\nand more",
            &key[..76],
            &key[76..152],
            &key[152..200]
        );
        assert_eq!(redact(&wrapped), "[PRIVATE_KEY]\nand more");
    }
    assert_readable(&[&format!(
        "certificate-authority-data: {}",
        encode("CERTIFICATE")
    )]);
    assert_eq!(
        redact(&format!("Private-Lines: 1\n{body}\nPrivate-MAC")),
        "Private-Lines: 1\n[PRIVATE_KEY]\nPrivate-MAC"
    );
}

const FRAGMENTS: [&str; 48] = [
    "password",
    "token",
    "Cookie",
    "PASSWORD ",
    "name",
    "value",
    "密码",
    "是",
    " is ",
    " for ",
    ":",
    ": ",
    "=",
    " = ",
    "\"",
    "'",
    "\\\"",
    "?",
    "&",
    ";",
    "{",
    "[",
    "(",
    "${",
    "|\n ",
    "\n",
    " ",
    "- ",
    "é",
    "**",
    "://",
    "@",
    "/",
    "mysql -p",
    "curl -u ",
    "kind: Secret\n",
    "\"kind\":\"Secret\"",
    "data:\n",
    "sk-",
    "SG.",
    "$6$",
    ":5432",
    "IDENTIFIED BY ",
    "echo ",
    ")",
    "}",
    " -e ",
    "aB3dE5gH7jK9mN1pQ2rS",
];

#[test]
fn any_mix_of_fragments_gives_ranges_of_whole_characters() {
    let redactor = Redactor::for_secrets();
    let mut random = Rng::with_seed(5);
    for _ in 0..5_000 {
        let text: String = (0..random.usize(..12))
            .map(|_| FRAGMENTS[random.usize(..FRAGMENTS.len())])
            .collect();
        for finding in redactor.find(&text) {
            assert!(text.get(finding.range).is_some(), "{text:?}");
        }
    }
}

#[test]
fn time_grows_in_step_with_the_length_of_a_hostile_text() {
    const SHORT_BYTES: usize = 1_000;
    const GROWTH: u32 = 16;
    /// Quadratic time would grow 16 times more than linear time does, which leaves room for noise.
    const TOLERANCE: u32 = 5;

    let redactor = Redactor::for_secrets();
    let time = |text: &str| -> Duration {
        let start = Instant::now();
        redactor.find(text);
        start.elapsed()
    };
    for unit in [
        "?token=(",
        "\"token\":{",
        "token:",
        "token=$",
        "password: |\n",
        "key ",
        "password is ",
        "name: token\n",
        "cookie:a=$A",
        "mysql -p'",
        "a://b:",
        "a@",
        "kind: Secret\n",
        "\"kind\":\"Secret\",\"data\":{",
        "'kind':\"Secret\"",
        "sk-",
        "-SG.a",
        "$6$aaaaaaaaaaaaaaaaaaaa",
        ":5432",
        " Secret",
        "密码",
        "echo '|sudo -S ",
        "a','b')",
        "kty\"d\":\"",
    ] {
        let short = unit.repeat(SHORT_BYTES / unit.len());
        let long = short.repeat(GROWTH as usize);
        time(&short);
        let is_linear = (0..5).any(|_| time(&long) < time(&short) * GROWTH * TOLERANCE);
        assert!(is_linear, "{unit:?}");
    }
}
