use std::io::{Cursor, Write};

use calla_gate::Unreadable;
use proptest::prelude::*;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::{extract, found, seeded};

fn archive(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        zip.start_file(*name, SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn workbook(strings: &str, rows: &str) -> Vec<u8> {
    archive(&[
        ("xl/workbook.xml", r#"<workbook><sheet name="Pay &amp; tax" state="hidden" r:id="a"/></workbook>"#),
        (
            "xl/_rels/workbook.xml.rels",
            r#"<Relationships><Relationship Id="a" Target="worksheets/s.xml"/></Relationships>"#,
        ),
        ("xl/sharedStrings.xml", &format!("<sst>{strings}</sst>")),
        ("xl/worksheets/s.xml", &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")),
    ])
}

#[test]
fn text_is_the_same_in_every_encoding_of_unicode() {
    let text = "KEY=café 🙂\r\n";
    for mark in ["", "\u{feff}"] {
        let marked = format!("{mark}{text}");
        let encoded: [Vec<u8>; 5] = [
            marked.clone().into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.chars().flat_map(|letter| u32::from(letter).to_le_bytes()).collect(),
            marked.chars().flat_map(|letter| u32::from(letter).to_be_bytes()).collect(),
        ];
        for bytes in encoded {
            assert_eq!(extract(&bytes).as_deref(), Ok(text), "{bytes:?}");
        }
    }
}

#[test]
fn older_encodings_are_told_by_their_bytes() {
    let samples = [
        (encoding_rs::WINDOWS_1252, "Grüße aus Köln, schöne Straße"),
        (encoding_rs::WINDOWS_1251, "Мой телефон записан в этом файле"),
        (encoding_rs::SHIFT_JIS, "私の電話番号は０３－１２３４－５６７８です"),
    ];
    for (encoding, text) in samples {
        assert_eq!(extract(&encoding.encode(text).0).as_deref(), Ok(text));
    }
    assert_eq!(extract(b"\xef\xbc\x94\xef\xbc\x91 \xff").unwrap(), "４１ \u{fffd}");
}

#[test]
fn binary_files_and_mixed_encodings_are_refused() {
    let mixed: [&[u8]; 2] = [b"A=1\nB\0=\x002\0\n\0", b"\xff\xfeA\0\n\0KEY=abcdefg\n"];
    for bytes in [&b"\x89PNG\r\n\x1a\n\0\0"[..], b"{\\rtf1 hi}", &archive(&[("a.txt", "hi")])].into_iter().chain(mixed)
    {
        assert_eq!(extract(bytes), Err(Unreadable::Unknown), "{bytes:?}");
    }
}

#[test]
fn a_document_gives_its_split_runs_tables_footers_and_deletions() {
    let body = "<w:p><w:r><w:t>ann@ex</w:t></w:r><w:del><w:delText>old@example.org</w:delText></w:del><w:t>ample.com &amp; co</w:t></w:p>\
        <w:tbl><w:tr><w:tc><w:p><w:t>Name</w:t></w:p></w:tc><w:tc><w:p><w:t>SSN</w:t></w:p></w:tc></w:tr>\
        <w:tr><w:tc><w:p/></w:tc><w:tc><w:p><w:t>123456780</w:t></w:p></w:tc></w:tr></w:tbl>";
    let text =
        extract(&archive(&[("word/footer1.xml", "<w:p><w:t>Page</w:t></w:p>"), ("word/document.xml", body)])).unwrap();
    assert_eq!(text, "ann@example.com & co\nName\tSSN\n\t123456780\nold@example.org\nPage\n");
    assert_eq!(found(&text), ["email ann@example.com", "national_id 123456780", "email old@example.org"]);
}

#[test]
fn a_workbook_keeps_its_columns_and_writes_long_numbers_in_full() {
    let rows = r#"<row><c r="A1" t="s"><v>0</v></c><c r="C1" t="inlineStr"><is><t>card</t></is></c></row>
        <row><c r="C2"><f>A9</f><v>4.111111111111111E+15</v></c></row><row><c><v>1.5</v></c></row>"#;
    let text = extract(&workbook("<si><r><t>na</t></r><r><t>me</t></r><rPh><t>x</t></rPh></si>", rows)).unwrap();
    assert_eq!(text, "# Pay & tax\nname\t\tcard\n\t\t4111111111111111\n1.5\t\t\n\n");
}

#[test]
fn merged_cells_split_deletions_and_moved_runs_hide_nothing() {
    let cell = |properties, text| format!("<w:tc>{properties}<w:p><w:t>{text}</w:t></w:p></w:tc>");
    let (heading, merged) =
        (["First", "Last", "SSN"].map(|name| cell("", name)).concat(), r#"<w:gridSpan w:val="2"/>"#);
    let body = format!(
        "<w:tr>{heading}</w:tr><w:tr>{}{}</w:tr><w:p><w:del><w:delText>old@exa</w:delText></w:del><w:del><w:delText>mple.org\
         </w:delText></w:del><w:t>4111 1111 </w:t><w:moveFrom><w:t>so</w:t></w:moveFrom><w:t>1111 1111</w:t><w:ptab/><w:t>ok</w:t></w:p>",
        cell(merged, "Ann Lee"),
        cell("", "123456780")
    );
    let text = extract(&archive(&[("word/document.xml", &body)])).unwrap();
    assert_eq!(found(&text), ["national_id 123456780", "card 4111 1111 1111 1111", "email old@example.org"]);
}

#[test]
fn a_narrow_heading_escapes_and_a_headers_codes_hide_nothing() {
    let cell = |text| format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#);
    let row = ["123456780", "x", "y", "a_x000D_415-555-0132"].map(cell).concat();
    let margin = r#"<headerFooter><oddHeader>&amp;C&amp;"Arial,Bold"&amp;12ann&#64;example.com&amp;RPage &amp;P</oddHeader></headerFooter>"#;
    let text = extract(&workbook("", &format!("<row>{}</row><row>{row}</row>{margin}", cell("SSN")))).unwrap();
    assert_eq!(found(&text), ["national_id 123456780", "phone 415-555-0132", "email ann@example.com"]);
    assert!(extract(&workbook("", "<c><v>1</v><row/></c>")).is_ok(), "a row inside a cell");
}

#[test]
fn a_document_that_cannot_be_read_in_full_is_refused() {
    let with = |body, other| extract(&archive(&[("word/document.xml", body), (other, "x")]));
    assert!(matches!(with("<w:p/>", "word/media/image1.png"), Err(Unreadable::Pictures(_))));
    assert_eq!(with("<w:t>a</w:t>", "word/embeddings/sheet.xlsx"), Err(Unreadable::Embedded));
    assert!(matches!(with("<w:p><w:t>a</w:t>", "other"), Err(Unreadable::Damaged(_))));
}

#[test]
fn bombs_are_refused_even_if_they_lie_about_their_size() {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("word/document.xml", SimpleFileOptions::default()).unwrap();
    zip.write_all(&vec![b' '; 17 << 20]).unwrap();
    let mut bomb = zip.finish().unwrap().into_inner();
    assert_eq!(extract(&bomb), Err(Unreadable::Expands));
    let size = (17u32 << 20).to_le_bytes();
    while let Some(offset) = bomb.windows(4).position(|bytes| bytes == size) {
        bomb[offset..offset + 4].copy_from_slice(&100u32.to_le_bytes());
    }
    assert!(matches!(extract(&bomb), Err(Unreadable::Expands | Unreadable::Damaged(_))));

    let repeated = workbook(
        &format!("<si><t>{}</t></si>", "a".repeat(1 << 16)),
        &r#"<row><c t="s"><v>0</v></c></row>"#.repeat(300),
    );
    assert_eq!(extract(&repeated), Err(Unreadable::Expands));
}

fn markup() -> impl Strategy<Value = String> {
    let tags = "p t tc tr tabs del row c v si rPh headerFooter".split(' ').collect::<Vec<_>>();
    let text = "[0-9a&;é]{0,3}".prop_map(|text| text.replace('&', "&amp;"));
    text.prop_recursive(5, 30, 4, move |inner| {
        (prop::sample::select(tags.clone()), "( r=\"[A-Zé]{0,5}1\")?( t=\"s\")?", prop::collection::vec(inner, 0..4))
            .prop_map(|(tag, attributes, inside)| format!("<{tag}{attributes}>{}</{tag}>", inside.concat()))
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_nesting_of_markup_gives_text_or_a_reason(xml in markup()) {
        prop_assert!(extract(&archive(&[("word/document.xml", &xml)])).is_ok());
        prop_assert!(matches!(extract(&workbook(&xml, &xml)), Ok(_) | Err(Unreadable::Damaged(_))));
    }
}
