//! Converts between a file's bytes and its text.

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::InputError;

/// Decodes a file in UTF-8 or UTF-16, with or without a byte-order mark, and normalizes the text.
///
/// Every line ending becomes `\n`. Byte-order marks and a trailing Ctrl-Z are removed.
pub fn text(bytes: &[u8]) -> Result<String, InputError> {
    let file = TextFile::decode(bytes)?;
    // Joined files have a mark at the start of each part, and old editors end a file with Ctrl-Z.
    let text = file
        .contents
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace("\n\u{feff}", "\n");
    Ok(text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}')
        .to_owned())
}

/// A decoded file that can be edited and then encoded as it was.
pub struct TextFile {
    /// Every character of the file, including byte-order marks and the original line endings.
    pub contents: String,
    encoding: &'static Encoding,
}

impl TextFile {
    /// Fails on the first invalid byte, with its line number.
    pub fn decode(bytes: &[u8]) -> Result<Self, InputError> {
        let encoding = detect(bytes);
        let mut decoder = encoding.new_decoder_without_bom_handling();
        let capacity = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut contents = String::with_capacity(capacity.unwrap_or_default());
        let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut contents, true);
        if result != DecoderResult::InputEmpty {
            return Err(InputError::Encoding(contents.split('\n').count()));
        }
        Ok(Self { contents, encoding })
    }

    /// Returns the contents in the file's original encoding.
    pub fn encode(self) -> Vec<u8> {
        // encoding_rs follows the WHATWG standard, which has no UTF-16 encoder.
        if self.encoding == UTF_16LE {
            self.contents
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        } else if self.encoding == UTF_16BE {
            self.contents
                .encode_utf16()
                .flat_map(u16::to_be_bytes)
                .collect()
        } else {
            self.contents.into_bytes()
        }
    }
}

/// Without a byte-order mark, UTF-16 is recognized by the zero byte in its first character.
fn detect(bytes: &[u8]) -> &'static Encoding {
    match (Encoding::for_bom(bytes), bytes) {
        (Some((encoding, _)), _) => encoding,
        (None, [1..=255, 0, ..]) => UTF_16LE,
        (None, [0, 1..=255, ..]) => UTF_16BE,
        (None, _) => UTF_8,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn every_encoding_gives_the_same_text_and_is_written_back_unchanged() {
        for contents in ["a\né😀\n", "a\ré😀\r", "\u{feff}a\r\n\u{feff}é😀\r\n\u{1a}"] {
            for bytes in [
                contents.into(),
                utf16(contents, u16::to_le_bytes),
                utf16(contents, u16::to_be_bytes),
            ] {
                assert_eq!(text(&bytes).unwrap(), "a\né😀\n");
                assert_eq!(TextFile::decode(&bytes).unwrap().encode(), bytes);
            }
        }
    }

    #[test]
    fn an_invalid_byte_is_reported_with_its_line() {
        let little_endian = utf16("a\nb", u16::to_le_bytes);
        let big_endian = utf16("\u{feff}a\nb", u16::to_be_bytes);
        for (case, bytes) in [
            ("Latin-1", b"a\ncaf\xe9\nc".to_vec()),
            ("truncated UTF-8", b"a\n\xe2\x82".to_vec()),
            ("odd length", [&little_endian[..], b"c"].concat()),
            (
                "lone high surrogate",
                [&little_endian[..], b"\x00\xd8\n\x00c\x00"].concat(),
            ),
            (
                "lone low surrogate",
                [&big_endian[..], b"\xdc\x00\x00\n"].concat(),
            ),
        ] {
            assert!(
                matches!(text(&bytes), Err(InputError::Encoding(2))),
                "{case}"
            );
        }
    }
}
