use proptest::prelude::*;

use crate::{CARD, found, gate, noise, seeded};

/// `value` is all that is found in `context`, which has `{}` in its place.
#[track_caller]
fn assert_finds(kind: &str, context: &str, value: &str) {
    let text = context.replace("{}", value);
    assert_eq!(found(&text), [format!("{kind} {value}")], "in {text:?}");
}

#[test]
fn identifiers_are_found_without_a_label() {
    let values = [
        ("card", "4111111111111111|5555-5555-5555-4444|3782 822463 10005|6011 1111 1111 1117"),
        ("iban", "DE89 3704 0044 0532 0130 00|GB82WEST12345698765432|fr1420041010050500013m02606|NO9386011117947"),
        ("email", "ann.o'neil+tax@mail.example.co.uk|jürgen@bücher.example"),
        ("ip_address", "203.0.113.7|10.0.0.12|2001:db8::ff00:42:8329|fe80::1"),
        ("phone", "+44 20 7946 0958|(415) 555-0132|415.555.0132 x12|+49 (0)30 901820|01 99 00 12 34|+81312345678"),
    ];
    for (kind, values) in values {
        for value in values.split('|') {
            for context in ["{}", "It is {}.", "a,\"{}\",b", "番号は{}です", "[{}]"] {
                assert_finds(kind, context, value);
            }
        }
    }
}

/// The numbers are the examples that python-stdnum documents, or their states' specimens.
#[test]
fn national_ids_are_found_by_their_check_digits() {
    let checked = "536-90-4399|130 692 544|AB 12 34 56 C|6433435F|54362315K|X2482300W|RCCMNL83S18D969H|2 95 10 99 126 111 93|\
        36574261809|85.07.30-033.28|1112.22.333|756.9217.0769.85|880320-0016|211062-5629|151086 95088|131052-308T|\
        36805280109|44051401359|710319/2745|1630615123457|0101006500006|112-233-445 95|17291716060|7503305044089|\
        2341 2341 2346|ACUPA7085R|360426199101010071|A123456789|971013-9019902|S1234567D|770305-02-1234|\
        1-2345-45678-78-1|390.533.447-05|20-26756539-3|12.531.909-2|BOXW310820HNERXN09";
    for id in checked.split('|') {
        assert_finds("national_id", "See {} there.", id);
    }
    for wrong in ["000-90-4399", "54362315Z", "RCCMNL83S18D969A", "756.9217.0769.84", "390.533.447-06", "S1234567A"] {
        assert_eq!(found(wrong), [""; 0]);
    }
}

#[test]
fn a_label_gives_away_what_its_form_does_not() {
    for context in ["SSN: {}", "my passport number is {}.", "{\"taxId\": \"{}\"}", "{} is my SSN", "身份证号：{}"]
    {
        assert_finds("national_id", context, "123456780");
    }
    for context in ["Tel. {}", "call me on {} today", "Телефон: {}", "{} (mobile)", "Phone:\n{}"] {
        assert_finds("phone", context, "2345 6789");
    }
    assert_eq!(found("123456780 and 2345 6789"), [""; 0]);
    assert_finds("secret", "{\"clientSecret\": \"{}\"}", &noise(20));
}

#[test]
fn a_number_is_found_across_a_wrapped_line() {
    for (kind, value) in
        [("phone", "+44 20\n7946 0958"), ("card", "4111 1111\r\n1111 1111"), ("iban", "NO93 8601\n1117 947")]
    {
        assert_finds(kind, "it is {}, she said", value);
    }
}

#[test]
fn keys_are_found_by_their_prefixes_or_their_names() {
    for (prefix, length) in [("ghp_", 36), ("sk-ant-api03-", 95), ("sk_live_", 24), ("AIza", 35), ("xoxb-1234-", 24)] {
        assert_finds("secret", "try {}, then", &format!("{prefix}{}", noise(length)));
    }
    assert_finds("secret", "cache:\n  key: {}", "prod-da39a3ee5e6b4b0d3255bfef95601890afd80709");
    assert_finds("secret", "api_schlüssel: '{}'", &noise(32));
    assert_finds("secret", "id {}", &format!("AKIA{}", noise(16).to_uppercase()));
    assert_finds("secret", "t={}&x=1", &format!("eyJ{}.eyJ{}.{}", noise(17), noise(30), noise(43)));
    for context in ["API_KEY={}", "Authorization: Bearer {}", "?token={}&page=2", "- name: APP_SECRET\n  value: {}"] {
        assert_finds("secret", context, &noise(32));
    }
}

#[test]
fn passwords_are_found_in_urls_config_files_and_sentences() {
    let contexts = [
        "redis://:{}@cache.example.com:6379/0",
        "DB_PASSWORD={}\r\nNEXT=1",
        "export PGPASSWORD='{}'",
        "{\"password\":\"{}\",\"user\":\"x\"}",
        "password: {} # rotate it",
        "<password>{}</password>",
        "Server=db;Pwd={};Encrypt=true",
        "define('DB_PASSWORD', '{}');",
        "The password for the router is {}.",
        "what is the password?\nann42: sure, {}",
        "<input name=\"password\" type=\"text\" value=\"{}\">",
        "Your password is\n\n    {}\n\nKeep it safe.",
        "she read out her password ({}) to us",
        "the missing detail (admin password): {}",
        "<key>smtpPassword</key>\n<string>{}</string>",
        "mysql -u root -p'{}' shop",
        "curl -u ann:{} localhost",
        "INSERT INTO users (name, password) VALUES ('O''Neil, A', NULL), ('Bo', '{}');",
    ];
    for context in contexts {
        assert_finds("password", context, "tr0ub4dor!x");
    }
    assert_finds("password", "DB_PASSWORD={}", "swordfish");
    assert_finds("password", "DB_PASSWORD={}\n", r"a1\nb2c3");
    assert_finds("password", "https://ann:{}@example.com/", "a%2Fb%20c%40d");
}

#[test]
fn an_ordinary_word_beside_a_value_does_not_clear_it() {
    for context in ["card {} requests a refund", "{} CHF 120.00"] {
        assert_finds("card", context, "4111 1111 1111 1111");
    }
    for context in ["Please charge this for my order: {}", "Ann,delivery,{}"] {
        assert_finds("card", context, "4111111111111111");
    }
    assert_finds("phone", "{} requests a callback", "+44 20 7946 0958");
    assert_finds("password", "DB_PASSWORD_ORDERS={}", "Tr0ub4dor&3");
    assert_finds("password", "my password is {}", "Anna12.05.1990");
    assert_finds("password", "password={} user=ann", "kx=9Qz!m2");
    for context in ["PAGERDUTY_ROUTING_KEY={}", r#"{"type":"file","token":"{}"}"#] {
        assert_finds("secret", context, &noise(32));
    }
}

#[test]
fn a_private_key_is_found_whole_even_if_cut_short() {
    let [begin, end] = ["BEGIN", "END"].map(|side| format!("-----{side} RSA PRIVATE KEY-----"));
    let key = format!("{begin}\n{}\n{}==\n{end}", noise(64), noise(10));
    assert_finds("private_key", "see\n{}\nthanks", &key);
    assert_finds("private_key", "{\"pem\": \"{}\\n\"}", &key.replace('\n', "\\n"));
    assert_finds("private_key", "{}\nand so on", &format!("{begin}\n{}", noise(64)));
    assert_eq!(found(&format!("it starts with {begin} and ends with {end}")), [""; 0]);
}

#[test]
fn look_alikes_are_left_alone() {
    let harmless = [
        "4111 1111 1111 1112 and DE89 3704 0044 0532 0130 01",
        "2024-01-15 10:30:00, 15.01.2024, 1703512345678, 1 234 567,89 €, 3.14159265358979",
        "version 1.2.3.4, Chrome/120.0.0.0, 127.0.0.1, 255.255.255.0, 00:1a:2b:3c:4d:5e, std::fs, a[1::2]",
        "550e8400-e29b-41d4-a716-446655440000 da39a3ee5e6b4b0d3255bfef95601890afd80709 ISBN 978-0-306-40615-7",
        "icon@2x.png, git@github.com:a/b.git, react@18.2.0, @media",
        "password = form.password\npassword: string;\nAPI_KEY=${API_KEY}\nsecret_name = \"prod-db-1\"\nmax_tokens=4096",
        "Do not pass, then,\nSo it must come first, since it overrides a method\nuse a::{SigningKey, Tls13CipherSuite};",
        "password_changed | 2017-01-01T03:29:40.960582",
        "The password must have 12 characters. Order 0612345678 shipped. The phone came out on 20240905.",
        "{\"password\": \"[PASSWORD_1]\", \"phone\": null, \"created\": 1703512345}",
    ];
    for text in harmless {
        assert_eq!(found(text), [""; 0], "in {text:?}");
    }
}

#[test]
fn a_label_does_not_claim_what_belongs_to_another_matter() {
    let harmless = [
        "the password link expired, and the card reader (00:1a:2b:3c:4d:5e) is offline",
        "Password reset link sent to john1990|Failed password for john1990|password changed, see ticket INV-2024-123456",
        "Fix token refresh race (HASH)|Rotate the API key in commit HASH|API key created: id=HASH|cache hit for key HASH",
        "nextPageToken: HASH|key_sha256: HASH|password_changed_at=1703512345|password: \"expired\"|s3://ann:password@host/",
        "- uses: actions/cache@v4\n  with:\n    key: deps-linux-HASH",
        "Mobile app crashed at 1703512345|Phone last seen near 51.188635|Mobile, AL 36602-0134|call_id=23456789",
        "Phone support case INV-2024-123456|API call 23456789 failed|phone_verified: 1528910245843",
        "run 9876543210|Order ID number 123456780|Social security paid 58 682 594.46|const NID_MLKEM1024: i32",
        "{\"id\": 4794255043387747}|MAX_TOKENS=17198574654|points=\"267.764 1040\"",
        "Bump it from 3.4.25.7 to 12.1.28.9|pip 11.7.1.117|firmware is now 10.2.15.122|10.0.0.0/8|OID { 1.3.101.113 }",
        "ssh deploy@example.com|root@example.com:~# ls|Message-ID: <a1b2@example.com>|aes256-gcm@openssh.com",
        "\tSEG6_ATTR_SECRET,\n\tSEG6_ATTR_ALGID,\n\tSEG6_ATTR_HMACINFO,",
    ];
    for text in harmless.iter().flat_map(|line| line.split('|')) {
        assert_eq!(found(&text.replace("HASH", "da39a3ee5e6b4b0d3255bfef95601890afd80709")), [""; 0], "in {text:?}");
    }
}

#[test]
fn the_same_forms_are_found_where_the_words_lead_up_to_them() {
    for context in
        ["the password was reset to {}", "Password manager: {}", "net user ann {} /add", "echo '{}' | sudo -S ls"]
    {
        assert_finds("password", context, "john1990");
    }
    for context in ["her API key ({}) is new", "the token for staging is {}", "key: {}"] {
        assert_finds("secret", context, "da39a3ee5e6b4b0d3255bfef95601890afd80709");
    }
    for context in ["my phone these days is {}", "SMS sent to {}", "let phone: &str = \"{}\";", "☎ {}", "{} (tel"] {
        assert_finds("phone", context, "1701234567");
    }
    for (context, address) in [("host {}", "3.4.25.7"), ("see {}", "10.2.15.122"), ("DHCP release {}", "192.168.1.5")] {
        assert_finds("ip_address", context, address);
    }
    assert_finds("card", "{\"id\": \"{}\"}", "4794255043387747");
    assert_finds("card", "order {}", CARD);
}

#[test]
fn disguises_are_seen_through_and_offsets_count_the_original_characters() {
    for card in [
        "４１１１　１１１１　１１１１　１１１１",
        "4111\u{200b}1111\u{ad}1111\u{2060}1111",
        "٤١١١ ١١١١ ١١١١ ١١١١",
        "4111\u{a0}1111\u{2011}1111%201111",
    ] {
        assert_finds("card", "é🙂\u{200b} {}\u{200b} ＆", card);
    }
    for email in [
        r"ann\u0040example.com",
        r"\\u0061nn@example.com",
        "ann%40example.com",
        "ann&#64;example&#x2e;com",
        "ａｎｎ＠ｅｘａｍｐｌｅ．ｃｏｍ",
    ] {
        assert_finds("email", r#"\ud83d\ude42 \"to\":\n{}\tthanks"#, email);
    }
    assert_finds("ip_address", "\x1b[32m{}\x1b[0m", "203.0.113.7");
    assert_finds("email", "blob {}", "d3JpdGUgdG8gYW5uQGV4YW1wbGUuY29tIHRvZGF5IQ==");
}

#[test]
fn listed_terms_are_whole_words_in_any_case_accent_and_spacing() {
    for term in ["PROJECT  falcon", "Project\nFalcon", "Pro\u{200b}ject Ｆalcon", "zoe", "Zoe\u{308}", r"Zo\u00eb"] {
        assert_finds("term", "on {}, yes", term);
    }
    assert_eq!(found("project falconry at the zoetrope"), [""; 0]);
}

#[test]
fn a_column_is_known_by_its_heading_however_the_table_is_saved() {
    let rows = [
        ["name", "SSN", "note", "Password"],
        ["Ann", "123456780", "late", "swordfish"],
        ["Bo", "223456781", "", "x9!kq2"],
    ];
    let expected = ["national_id 123456780", "password swordfish", "national_id 223456781", "password x9!kq2"];
    for (separator, quote) in [(",", ""), (";", ""), ("\t", ""), (" | ", ""), (", ", ""), (",", "\""), (";", "\"")] {
        for ending in ["\n", "\r\n", "\r", "\n\n"] {
            let lines = rows.map(|row| row.map(|cell| format!("{quote}{cell}{quote}")).join(separator));
            let text = format!("Staff list{ending}{}", lines.join(ending));
            assert_eq!(found(&text), expected, "in {text:?}");
        }
    }
    assert_eq!(
        found("note,phone\n\"two,\nlines\",23456789\nx,\"=\"\"23456780\"\"\""),
        ["phone 23456789", "phone 23456780"]
    );
    assert_eq!(
        found("ssn,paid\n\"123,456,780\",4111111111111111.0"),
        ["national_id 123,456,780", "card 4111111111111111"]
    );
    assert_eq!(found(&format!("order id,card\n0612345678,{CARD}")), [format!("card {CARD}")]);
}

#[test]
fn headings_that_wrap_or_ask_a_question_hide_nothing() {
    let headings = [
        r#""first~name","start~date",password,ssn"#,
        r#"name,"start~date~(first day)",password,"social security~number""#,
        r#"name,start,"portal~password","staff~ssn~(nine digits)""#,
        "name,How satisfied were you with the service that you got from us over the last year?,password,ssn",
        r#"name,"How satisfied were you with the service that you got from us?~(Think of the last year.)",password,ssn"#,
        r#""phone~owner","a~b~c~d",password,ssn"#,
    ];
    for before in ["", "Staff list\n", "a,b,phone,d\n1,2,,4\n\n", "a,phone\n1,\n"] {
        for heading in headings {
            for (wrap, ending, separator) in [("\n", "\n", ","), ("\n", "\r\n", ";"), ("\r\n", "\r\n", "\t")] {
                let lines = [&heading.replace('~', wrap), "ann,may,swordfish,123456780"];
                let text = format!("{before}{}", lines.join(ending)).replace(',', separator);
                assert_eq!(found(&text), ["password swordfish", "national_id 123456780"], "in {text:?}");
            }
        }
    }
}

#[test]
fn a_wide_row_of_answers_with_line_breaks_hides_nothing() {
    let row = |cell: &str, last: &str| format!("{}{last}\n", format!("{cell},").repeat(300));
    let answers = "\"a\nb\nc\nd\"";
    let text = row("note", "password") + &row(answers, "swordfish") + &row(answers, "x9!kq2") + &row("x", "moonlight");
    assert_eq!(found(&text), ["password swordfish", "password x9!kq2", "password moonlight"]);
}

#[test]
fn numbered_lines_hide_nothing() {
    for margin in ["     {}\t", "{}→", "{}:", "conf/app.yml:{}:", "{} | ", "+"] {
        let numbered = |lines: &[&str]| {
            (1..)
                .zip(lines)
                .map(|(number, line)| format!("{}{line}\n", margin.replace("{}", &number.to_string())))
                .collect::<String>()
        };
        let config = numbered(&["db:", "  password: correcthorse", "db_password=moonlight"]);
        assert_eq!(found(&config), ["password correcthorse", "password moonlight"], "in {config:?}");
        let table = numbered(&["user,password,passport", "ann,moonlight,X4821937"]);
        assert_eq!(found(&table), ["password moonlight", "national_id X4821937"], "in {table:?}");
    }
}

#[test]
fn misread_utf16_and_the_wrapping_of_mail_hide_nothing() {
    for zero in ["\0", "\\u0000"] {
        let widen = |text: &str| text.chars().map(String::from).collect::<Vec<_>>().join(zero);
        assert_eq!(found(&widen("DB_PASSWORD=swordfish\n")), [format!("password {}", widen("swordfish"))]);
    }
    assert_finds("card", &format!("{}{{}} ok", "so ".repeat(22)), "4111 1111=\r\n 1111 1111");
    let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("{}{CARD}", "so ".repeat(16)));
    assert_finds("card", "{}\n", &format!("{}\r\n{}", &encoded[..76], &encoded[76..]));
}

fn fragments() -> impl Strategy<Value = String> {
    let words = "password|token|tel|ssn|card|Bearer |://|-----BEGIN PRIVATE KEY-----|sk-|eyJ|\\u00|\\|%4|&#|4111|DE89|zoe|value| is |(ssn,pwd) VALUES (|mysql -p| -u |?";
    let word = prop::sample::select(words.split('|').map(String::from).collect::<Vec<_>>());
    let piece = prop_oneof![
        word,
        "[0-9]{1,5}",
        "[-+ .,;:=@/()\"'|<>\t\r\n]{1,2}",
        "[a-fA-F]{1,3}",
        "[é４\u{200b}は🙂ß\u{308}]"
    ];
    prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn findings_are_ordered_apart_and_inside_any_text(text in fragments()) {
        let findings = gate().scan(&text, None).unwrap();
        let ends: Vec<_> = findings.iter().flat_map(|finding| [finding.start, finding.end]).chain([text.chars().count()]).collect();
        prop_assert!(ends.is_sorted() && findings.iter().all(|finding| finding.start < finding.end));
    }
}
