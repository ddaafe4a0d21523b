//! Keys and tokens that say by their form who issued them.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::text::{at, backward, before, count_digits, forward, is_alphanumeric, is_letter, is_random};
use super::{Found, Span, blocks, encoded, plausible};
use crate::Kind;

/// No token is shorter.
const SHORTEST: usize = 20;
const SHORTEST_STRUCTURED: usize = 32;
/// The padding of two pieces of base64. An `=` ends a run, so with no limit every run could read all the later ones.
const MOST_EQUALS: usize = 4;

/// Prefixes, the fewest characters after one, and the signs that may be among its letters and digits.
const ISSUERS: &[(&str, usize, &str)] = &[
    ("sk-", 20, "-_"), // OpenAI, Anthropic, OpenRouter, DeepSeek
    ("gsk_ xai- pplx- r8_ hf_ api_org_ fw_ csk- esecret_", 24, ""), // Groq, xAI, Perplexity, Replicate, Hugging Face…
    ("nvapi- tvly- lsv2_ pcsk_ jina_ tgp_v1_ sk_", 24, "-_"), // NVIDIA, Tavily, LangSmith, Pinecone, Together…
    ("sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ whsec_", 16, "+/="), // Stripe
    ("sq0atp- sq0csp- EAAA", 22, "-_"), // Square
    ("shpat_ shpss_ shpca_ shppa_", 32, ""), // Shopify
    ("ghp_ gho_ ghu_ ghs_ ghr_", 20, ""), // GitHub
    ("github_pat_", 22, "_"),
    ("glpat- gldt- glrt- glptt- glcbt- gloas- glft- glagent- GR1348941", 20, "-_."), // GitLab
    ("ATATT ATCTT ATBB", 28, "-_="),                                                 // Atlassian
    ("xoxb- xoxp- xoxa- xoxr- xoxs- xoxc- xoxd- xoxe- xoxe.xoxb- xoxe.xoxp- xapp-", 15, "-"), // Slack
    ("AKIA ASIA ABIA ACCA", 16, ""),                                                 // Amazon
    ("ABSK", 100, "+/="),
    ("LTAI", 16, ""),           // Alibaba
    ("AIza GOCSPX-", 28, "-_"), // Google
    ("ya29. 1//0", 30, "-_."),
    ("dop_v1_ doo_v1_ dor_v1_ dapi", 32, ""), // DigitalOcean, Databricks
    ("npm_ rubygems_ oy2", 36, ""),           // npm, RubyGems, NuGet
    ("pypi-Ag dckr_pat_ dckr_oat_ AKCp cmVmd", 24, "-_"), // PyPI, Docker, Artifactory
    ("SG.", 60, "-_."),                       // SendGrid
    ("xkeysib- xsmtpsib- key- re_", 32, "-_"), // Brevo, Mailgun, Resend
    ("EAA", 80, ""),                          // Meta
    ("hvs. hvb. hvr. dp.pt. dp.st. dp.sa. dp.ct. ops_eyJ pul-", 24, "-_."), // Vault, Doppler, 1Password, Pulumi
    ("glsa_ glc_ sntrys_ sntryu_ NRAK- dt0c01. sqp_ squ_ sqa_", 27, "_.+/="), // Grafana, Sentry, New Relic, Sonar…
    ("lin_api_ ntn_ secret_ figd_ PMAK- sbp_ sb_secret_ nfp_ phx_ CFPAT-", 30, "-_"), // Linear, Notion, Figma, Postman…
    ("pscale_tkn_ pscale_pw_ tskey- HRKU- fo1_ rnd_ vcp_ bkua_ CCIPAT_ pat-na1- pat-eu1-", 24, "-_."),
    ("sl. sk.eyJ", 60, "-_."),                        // Dropbox, Mapbox
    ("$2a$ $2b$ $2y$ $6$ $5$ $y$ $apr1$", 28, "./$"), // hashes of passwords
    ("hooks.slack.com/services/ hooks.slack.com/workflows/ discord.com/api/webhooks/", 30, "-_/"),
    ("AGE-SECRET-KEY-1", 50, ""),
];

static PREFIXES: LazyLock<(AhoCorasick, Vec<(usize, &str)>)> = LazyLock::new(|| {
    let each = ISSUERS
        .iter()
        .flat_map(|&(prefixes, fewest, signs)| prefixes.split(' ').map(move |prefix| (prefix, (fewest, signs))));
    let (prefixes, bodies): (Vec<_>, Vec<_>) = each.unzip();
    let search =
        AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::DFA)).build(prefixes);
    (search.expect("the prefixes are few"), bodies)
});

/// By the first byte of a prefix, a bit for each second.
static HEADS: LazyLock<[u128; 128]> = LazyLock::new(|| {
    let mut heads = [0; 128];
    for prefix in ISSUERS.iter().flat_map(|(prefixes, ..)| prefixes.split(' ')).map(str::as_bytes) {
        heads[usize::from(prefix[0])] |= 1 << prefix[1];
    }
    heads
});

fn is_in_token(byte: u8) -> bool {
    // `-`, `.` and `/` come right before the digits.
    is_letter(byte) | matches!(byte, b'-'..=b'9') | (byte == b'_') | (byte == b'~') | (byte == b'+') | (byte == b'$')
}

fn is_in_dotted(byte: u8) -> bool {
    is_in_token(byte) & (byte != b'+') & (byte != b'/') & (byte != b'$')
}

pub fn is_in_base64(byte: u8) -> bool {
    is_letter(byte) | matches!(byte, b'/'..=b'9') | (byte == b'+')
}

/// `inside` finds what is sensitive in text that base64 hid.
pub fn find(text: &str, inside: Option<fn(&str) -> Vec<Span>>, found: &mut Found) {
    let mut decoded = 0;
    runs(text, 0..text.len(), is_in_token, |run| {
        if may_be_prefixed(text, run.clone()) {
            prefixed(text, run.clone(), found);
        }
        if run.len() >= SHORTEST_STRUCTURED {
            runs(text, run.clone(), is_in_dotted, |word| {
                if let Some(token) = (word.len() >= SHORTEST_STRUCTURED).then(|| structured(text, word)).flatten() {
                    found.add(Kind::Secret, token);
                }
            });
        }
        let Some(inside) = inside else { return };
        runs(text, run, is_in_base64, |run| {
            if run.start >= decoded {
                decoded = encoded::look_inside(text, run, inside, found);
            }
        });
    });
}

/// Calls `visit` with each run of at least [`SHORTEST`] members.
pub fn runs(text: &str, part: Range<usize>, is_member: impl Fn(u8) -> bool, mut visit: impl FnMut(Range<usize>)) {
    let mut earlier = 0;
    blocks::each(text, part, |block| {
        let members = block.marks(|[_, byte, _]| is_member(byte));
        // A bit stays if the 19 below it are set too.
        let both = u128::from(members) << 64 | u128::from(std::mem::replace(&mut earlier, members));
        let long = [1, 2, 4, 8, SHORTEST - 16].iter().fold(both, |long, step| long & long << step);
        for (_, last) in block.places(((long & !(long << 1)) >> 64) as u64) {
            visit(last + 1 - SHORTEST..forward(text, last, usize::MAX, &is_member));
        }
    });
}

/// Whether a word of `run` starts as a prefix does, with room for a token. Most runs are paths and names that just pass
/// the length, so this has few places to try.
fn may_be_prefixed(text: &str, run: Range<usize>) -> bool {
    // Only with this sign can a token go on beyond its run.
    let last = if at(text, run.end) == b'=' { run.end - 1 } else { run.end - SHORTEST };
    (run.start..=last).any(|start| {
        !is_alphanumeric(before(text, start, 1))
            && HEADS[usize::from(at(text, start))] >> (at(text, start + 1) % 128) & 1 == 1
    })
}

fn prefixed(text: &str, run: Range<usize>, found: &mut Found) {
    let (search, bodies) = &*PREFIXES;
    let mut read = 0;
    for prefix in search.find_iter(aho_corasick::Input::new(text).range(run)) {
        if prefix.start() < read || before(text, prefix.start(), 1).is_ascii_alphanumeric() {
            continue;
        }
        let (fewest, signs) = bodies[prefix.pattern()];
        let end = body_end(text, prefix.end(), signs.as_bytes());
        let body = text[prefix.end()..end].trim_end_matches('.').as_bytes();
        // A name such as `task-sk-…` may hold a true prefix further on, but a long run is read only once.
        read = if body.len() > 48 { end } else { read };
        let name = &text[prefix.range()];
        let is_secret = match name {
            "AKIA" | "ASIA" | "ABIA" | "ACCA" => body.len() == fewest && !body.iter().any(u8::is_ascii_lowercase),
            "key-" => body.len() == fewest && body.iter().all(u8::is_ascii_alphanumeric) && is_random(body),
            // Too short to be rare in a sea of base64.
            "EAA" | "EAAA" | "oy2" | "ATBB"
                if b"+/".contains(&at(text, end)) || b"+/-_".contains(&before(text, prefix.start(), 1)) =>
            {
                false
            }
            "sk-" | "sk_" | "re_" | "secret_" | "sl." | "dapi" | "rnd_" | "hf_" | "npm_" | "fw_" => is_random(body),
            _ => count_digits(body) > 0 || body.iter().any(u8::is_ascii_uppercase),
        };
        if body.len() >= fewest && is_secret && !plausible::is_blanked(body) {
            let kind = if name.starts_with("AGE") { Kind::PrivateKey } else { Kind::Secret };
            found.add(kind, prefix.start()..prefix.end() + body.len());
            read = end;
        }
    }
}

fn body_end(text: &str, start: usize, signs: &[u8]) -> usize {
    let is_member = |byte: u8| byte.is_ascii_alphanumeric() || byte != b'=' && signs.contains(&byte);
    let mut end = forward(text, start, usize::MAX, is_member);
    for _ in 0..MOST_EQUALS {
        if at(text, end) == b'=' && signs.contains(&b'=') {
            end = forward(text, end + 1, usize::MAX, is_member);
        }
    }
    end
}

/// The token in `word` that its parts give away.
fn structured(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    let written = text[word.clone()].trim_end_matches('.');
    let end = word.start + written.len();
    // A JSON web token: its header is JSON in base64.
    if let Some(header) = written.find("eyJ").filter(|&header| written[header..].matches('.').count() >= 2) {
        return (written.len() - header >= 40).then_some(word.start + header..end);
    }
    // Telegram's follows the bot's number.
    if before(text, word.start, 1) == b':' && written.starts_with("AA") && (34..=35).contains(&written.len()) {
        let bot = backward(text, word.start - 1, 12, |byte| byte.is_ascii_digit());
        return (word.start - bot > 8).then_some(bot..end);
    }
    let is_hex = |part: &str| part.len() == 32 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut parts = written.split('.').map(str::len);
    let is_discord = matches!(
        [parts.next(), parts.next(), parts.next(), parts.next()],
        [Some(23..=28), Some(6), Some(27..=38), None]
    );
    let is_token = is_discord && written.starts_with(['M', 'N', 'O']) && is_random(written.as_bytes())
        || written.strip_prefix("SK").is_some_and(is_hex) // Twilio
        || written.split_once("-us").is_some_and(|(key, centre)| is_hex(key) && centre.parse::<u8>().is_ok()) // Mailchimp
        || written.get(4..6) == Some("Q~") // Microsoft Entra
        || written.get(14..23) == Some(".atlasv1.") // Terraform
        || written.starts_with("pat") && written.len() == 82 && written.get(17..18) == Some("."); // Airtable
    is_token.then_some(word.start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_issuers_token_starts_a_run() {
        for &(prefixes, fewest, signs) in ISSUERS {
            assert!(prefixes.split(' ').all(|prefix| prefix.len() + fewest >= SHORTEST), "{prefixes}");
            assert!(prefixes.bytes().all(|byte| byte == b' ' || is_in_token(byte)), "{prefixes}");
            assert!(signs.bytes().all(|sign| sign == b'=' || is_in_token(sign)), "{prefixes}");
        }
    }

    #[test]
    fn a_body_goes_past_its_padding_but_not_past_every_equals_sign() {
        assert_eq!(body_end("ab==_cd== ef", 0, b"_="), 9);
        assert_eq!(body_end("ab==_cd", 0, b"_"), 2);
        assert_eq!(body_end(&"ab=".repeat(100), 0, b"="), 14);
    }

    #[test]
    fn a_long_run_is_found_wherever_it_lies_among_the_blocks() {
        for (lead, length) in (0..140).flat_map(|lead| [19, 20, 21, 64, 150].map(|length| (lead, length))) {
            let (text, mut found) = (format!("{:lead$}{run} {run}", "", run = "a".repeat(length)), Vec::new());
            runs(&text, 0..text.len(), is_in_token, |run| found.push(run));
            let both = [lead..lead + length, lead + length + 1..text.len()];
            assert_eq!(found, if length < SHORTEST { &[][..] } else { &both });
        }
    }
}
