//! Splits PTX into tokens: words, with their dots; quoted strings; and single marks.

#[derive(Clone, Copy)]
pub struct Lexer<'t> {
    rest: &'t str,
    pub line: u32,
    /// Of the rest, in the whole text.
    pub offset: usize,
}

fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += match text[length..] {
            [b':', b':', ..] => 2,
            // In `.reg.b32`, unlike `ld.b32`, each dot starts a word.
            [b'.', ..] if length > 0 && text[0] == b'.' => return length,
            [b'%', ..] if length == 0 => 1,
            [b'_' | b'$' | b'.', ..] => 1,
            [b'+' | b'-', ..] if length > 0 && is_before_exponent(&text[..length]) => 1,
            [letter, ..] if letter.is_ascii_alphanumeric() => 1,
            _ => return length,
        };
    }
}

fn is_before_exponent(word: &[u8]) -> bool {
    let [mantissa @ .., b'e' | b'E'] = word else { return false };
    let is_decimal = mantissa.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    is_decimal && mantissa.first().is_some_and(u8::is_ascii_digit)
}

impl<'t> Lexer<'t> {
    pub fn new(text: &'t str) -> Self {
        Lexer { rest: text, line: 1, offset: 0 }
    }

    /// The next token, which is empty at the end.
    pub fn take(&mut self) -> &'t str {
        self.skip_blanks();
        let length = match word_length(self.rest.as_bytes()) {
            0 if self.rest.starts_with('"') => {
                self.rest[1..].find('"').map_or(self.rest.len(), |end| end + 2)
            }
            0 => self.rest.chars().next().map_or(0, char::len_utf8),
            length => length,
        };
        self.advance(length)
    }

    pub fn peek(&mut self) -> &'t str {
        self.skip_blanks();
        let mut ahead = *self;
        ahead.take()
    }

    /// Where the next token starts.
    pub fn next_offset(&mut self) -> usize {
        self.skip_blanks();
        self.offset
    }

    pub fn skip_line(&mut self) {
        self.advance(self.rest.find('\n').unwrap_or(self.rest.len()));
    }

    pub fn skip_past(&mut self, mark: char) {
        self.advance(self.rest.find(mark).map_or(self.rest.len(), |at| at + mark.len_utf8()));
    }

    fn skip_blanks(&mut self) {
        loop {
            self.advance(self.rest.len() - self.rest.trim_ascii_start().len());
            if self.rest.starts_with("//") {
                self.skip_line();
            } else if self.rest.starts_with("/*") {
                self.advance(self.rest[2..].find("*/").map_or(self.rest.len(), |end| end + 4));
            } else {
                return;
            }
        }
    }

    fn advance(&mut self, length: usize) -> &'t str {
        let (taken, rest) = self.rest.split_at(length);
        self.line += taken.bytes().filter(|&byte| byte == b'\n').count() as u32;
        self.rest = rest;
        self.offset += length;
        taken
    }
}
