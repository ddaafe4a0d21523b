//! Email addresses, IP addresses and the passwords in URLs.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use memchr::{memchr_iter, memmem};

use super::swar::{digits_end, next_byte, short_number};
use super::text::{
    Set, at, backward, before, forward, has, is_one_of, is_quote, is_space, is_spaced_letter, is_word, last_part,
    word_before,
};
use super::words::Words;
use super::{Found, alike, plausible};
use crate::Kind;

/// What follows the last dot in `icon@2x.png` and its like. None is a top-level domain.
static FILE_TYPES: Words = Words::of(&[
    "png", "jpg", "jpeg", "gif", "svg", "webp", "js", "ts", "css", "json", "html", "txt", "tgz", "gz", "service",
    "socket", "mount", "slice", "scope", "pdf", "lock", "timer", "target", "yaml", "yml", "conf",
]);
static BEFORE_VERSIONS: Words = Words::of(&[
    "version",
    "versions",
    "ver",
    "release",
    "firmware",
    "build",
    "section",
    "clause",
    "chapter",
    "rev",
    "revision",
    "oid",
    "paragraph",
]);
static BEFORE_ADDRESSES: Words = Words::of(&[
    "ip",
    "ips",
    "ipaddr",
    "host",
    "hostname",
    "addr",
    "address",
    "dns",
    "nameserver",
    "gateway",
    "ping",
    "ssh",
    "src",
    "dst",
    "peer",
    "tcp",
    "udp",
    "inet",
    "remote",
    "allow",
    "deny",
]);
/// What follows one of these has an address's form, and names a message or a machine.
const BEFORE_OTHER_NAMES: &[&str] =
    &["message-id: <", "in-reply-to: <", "references: <", "content-id: <", "cid:", "ssh ", "sftp "];
static PACKAGES: Words = Words::of(&["jar", "zip", "tar", "dll", "exe", "msi", "nupkg"]);

pub fn url_passwords(text: &str, found: &mut Found) {
    let ends_authority = |byte| is_space(byte) || is_quote(byte) || b"/<>".contains(&byte);
    for scheme_end in memmem::find_iter(text.as_bytes(), "://") {
        let user = scheme_end + 3;
        let colon = forward(text, user, 128, |byte| !ends_authority(byte) && !b":?[".contains(&byte));
        let end = forward(text, colon, 512, |byte| !ends_authority(byte));
        let Some(length) = text.as_bytes()[colon..end].iter().rposition(|&byte| byte == b'@') else { continue };
        if at(text, colon) != b':' {
            continue;
        }
        let password = &text.as_bytes()[colon + 1..colon + length];
        let is_port = password.iter().find(|byte| !byte.is_ascii_digit()).is_some_and(|byte| b"?,".contains(byte));
        if !is_port && !plausible::is_stand_in(password) && !is_one_of(password, &["password", "pass"]) {
            found.add(Kind::Password, colon + 1..colon + length);
        }
    }
}

pub fn emails(text: &str, found: &mut Found) {
    static LOCAL: Set = Set::alphanumeric_and(b"._%+-'");
    static DOMAIN: Set = Set::alphanumeric_and(b".-");
    let is_in =
        |set: &Set, letter: char| if letter.is_ascii() { set.has(letter as u8) } else { is_spaced_letter(letter) };
    for sign in memchr_iter(b'@', text.as_bytes()) {
        let mut end = forward(text, sign + 1, 253, |byte| DOMAIN.has(byte));
        if !at(text, end).is_ascii() {
            end += text[end..]
                .chars()
                .take(253)
                .take_while(|&letter| is_in(&DOMAIN, letter))
                .map(char::len_utf8)
                .sum::<usize>();
        }
        let (mut top, mut dot) = (sign + 1, next_byte(text, sign, end, b'.'));
        while dot < end && at(text, dot + 1) != b'.' {
            (top, dot) = (dot + 1, next_byte(text, dot + 1, end, b'.'));
        }
        end = backward(text, dot, dot - sign, |byte| b".-".contains(&byte));
        if end < dot || top == end {
            top = backward(text, end, end - sign - 1, |byte| byte != b'.');
        }
        if top <= sign + 2 {
            continue;
        }
        let top = &text.as_bytes()[top..end];
        let mut first = backward(text, sign, 128, |byte| LOCAL.has(byte));
        if !before(text, first, 1).is_ascii() {
            first -= text[..first]
                .chars()
                .rev()
                .take(128)
                .take_while(|&letter| is_in(&LOCAL, letter))
                .map(char::len_utf8)
                .sum::<usize>();
        }
        // A quote after a prefix opens a string, as in `b'ann@…'`, and does not belong to a name, as in `o'neil@…`.
        let is_string = at(text, end) == b'\'' && !is_quote(before(text, first, 1)) && at(text, first) != b'\'';
        let first = if is_string { backward(text, sign, sign - first, |byte| byte != b'\'') } else { first };
        let start = forward(text, first, sign - first, |byte| matches!(byte, b'.' | b'\'' | b'-' | b'%' | b'+'));
        let is_top = top.len() >= 2 && top.iter().all(|&byte| byte >= b'A') || top.starts_with(b"xn--");
        let has_parts = start < sign && !b".-".contains(&at(text, sign + 1));
        if has_parts && is_top && !FILE_TYPES.has(top) && !is_no_mailbox(text, start, sign, end) {
            found.add(Kind::Email, start..end);
        }
    }
}

/// Whether what has an address's form is a login, a call in code, a cipher's name or a message's id.
fn is_no_mailbox(text: &str, start: usize, sign: usize, end: usize) -> bool {
    let (local, domain) = (&text.as_bytes()[start..sign], &text.as_bytes()[sign + 1..end]);
    static ENDS: Set = Set::of(b" \t\n\r\x0b\"'`/@,?=&");
    let authority = backward(text, start, 256, |byte| !ENDS.has(byte));
    let is_login = text.as_bytes()[..authority].ends_with(b"://")
        && (authority == start || text.as_bytes()[authority..start].contains(&b':'));
    let has_path = at(text, end) == b':' && b"~/".contains(&at(text, end + 1));
    let is_named = || BEFORE_OTHER_NAMES.iter().any(|lead| start >= lead.len() && has(text, start - lead.len(), lead));
    is_login
        || has_path
        || at(text, end) == b'('
        || local == b"git"
        || domain == b"openssh.com" && local.contains(&b'-')
        || local.len() >= 32 && local.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b'-')
        || matches!(before(text, start, 1), b'<' | b':' | b' ') && is_named()
}

/// The end of the IPv4 address at `start`, unless it is the same on every machine or reads as a version.
pub fn ipv4(text: &str, start: usize) -> Option<usize> {
    let (mut octets, mut end) = ([0u8; 4], start);
    for (index, octet) in octets.iter_mut().enumerate() {
        let first = if index == 0 { end } else { end + 1 };
        let (value, length) = short_number(text, first)?;
        end = first + length;
        let is_padded = (length == 2) & (value < 10);
        if index < 3 && at(text, end) != b'.' || is_padded {
            return None;
        }
        *octet = value.try_into().ok()?;
    }
    let (separator, previous) = (before(text, start, 1), before(text, start, 2));
    // tcpdump and netstat put the port after a dot.
    let fifth = digits_end(text, end + 1, 6) - (end + 1);
    let has_port = fifth >= 2 && octets[0] >= 10 && at(text, end + 1 + fifth) != b'.';
    let is_part = separator == b'.' && previous.is_ascii_digit()
        || at(text, end).is_ascii_alphabetic()
        || at(text, end) == b'.' && fifth > 0 && !has_port;
    let address = Ipv4Addr::from(octets);
    let is_range = octets[2..] == [0, 0]
        && at(text, end) == b'/'
        && at(text, end + 1).is_ascii_digit()
        && (address.is_private() || address.is_link_local());
    if is_part || is_range || address.is_loopback() || address.is_multicast() || matches!(octets[0], 0 | 255) {
        return None;
    }
    (!is_version(text, start..end, octets)).then_some(end)
}

/// Whether four numbers are a version, a section's number or an object identifier. Those have small parts, as only one
/// public address in 700 has, so a public address with small parts needs a word that says what it is.
fn is_version(text: &str, Range { start, end }: Range<usize>, octets: [u8; 4]) -> bool {
    if matches!(octets, [192, 168, ..] | [172, 16..32, ..]) {
        return false;
    }
    let (separator, previous, word) =
        (before(text, start, 1), before(text, start, 2), last_part(word_before(text, start)));
    let is_pinned = matches!([previous, separator], [b'=' | b'>' | b'<' | b'~' | b'!', b'=']);
    let is_package = at(text, end) == b'.' && PACKAGES.has_start_of(&text.as_bytes()[end + 1..]) || PACKAGES.has(word);
    if is_pinned || is_package || BEFORE_VERSIONS.has(word) {
        return true;
    }
    let is_joined = matches!(separator, b'-' | b'/' | b':' | b'_') && previous.is_ascii_alphabetic();
    let is_small = match octets {
        [..20, ..32, ..32, _] | [1, 2 | 3, ..] | [2, 5 | 16, ..] => true,
        [10, ..] => false,
        [first, second, ..] => is_joined && (first < 20 && second < 32 || separator == b'/' && second == 0),
    };
    let has_port = at(text, end) == b':' && at(text, end + 1).is_ascii_digit();
    if !is_small || has_port || BEFORE_ADDRESSES.has(word) || text.as_bytes()[..start].ends_with(b"://") {
        return false;
    }
    let is_likely = octets[0] == 10 || is_one_of(word, &["from"]) || octets == [octets[0]; 4];
    !is_likely || alike::is_among_versions(text, start..end)
}

pub fn ipv6(text: &str, found: &mut Found) {
    static PARTS: Set = Set::of(b"0123456789abcdefABCDEF:.");
    let mut end = 0;
    for colon in memchr_iter(b':', text.as_bytes()) {
        if colon < end {
            continue;
        }
        let mut start = backward(text, colon, colon - end, |byte| byte.is_ascii_hexdigit());
        end = forward(text, colon, usize::MAX, |byte| PARTS.has(byte));
        // The colon belongs to a label, as in `addr:fe80::1`.
        if is_word(before(text, start, 1)) || start == colon && at(text, colon + 1) != b':' {
            start = colon + 1;
        }
        let written = text[start..end].trim_end_matches('.');
        if !(7..=52).contains(&written.len()) || is_word(at(text, end)) && !written.ends_with(':') {
            continue;
        }
        // A time, unlike any address, has under six colons and no two in a row.
        let colons = written.bytes().filter(|&byte| byte == b':').count();
        if colons < 6 && !written.as_bytes().windows(2).any(|pair| pair == b"::") {
            continue;
        }
        // A port or a colon may follow.
        let shorter = written.rsplit_once([':', '.']).map(|(address, _)| address);
        let parsed = [Some(written), shorter]
            .into_iter()
            .flatten()
            .find_map(|written| Some((written, written.parse::<Ipv6Addr>().ok()?)));
        let Some((written, address)) = parsed else { continue };
        // Paths in code and slices are made of letters or of short numbers.
        let has_digit = written.bytes().any(|byte| byte.is_ascii_digit());
        let groups = written.split(':').filter(|group| !group.is_empty()).count();
        let is_routed = matches!(address.segments()[0], 0x2001..0x2d00 | 0xfc00..0xff00) && groups >= 2;
        let is_long = groups >= 4 && written.split(':').any(|group| group.len() > 2);
        if has_digit && (is_routed || is_long) {
            found.add(Kind::IpAddress, start..start + written.len());
        }
    }
}
