//! What must hold for any bytes. The fuzzer runs this too.

use ringbell_typecache::RawBuffer;

/// Bytes are refused, or give a layout that agrees with itself. Returns which.
pub fn decodes(bytes: &[u8]) -> bool {
    let Ok(buffer) = RawBuffer::decode(bytes) else {
        return false;
    };
    let mut again = vec![0; bytes.len()];
    let written = buffer.encode(&mut again).expect("it fitted before");
    assert_eq!(again[..written], bytes[..written]);

    let (len, whole) = (buffer.len(), buffer.span(0..buffer.len()));
    for start in [0, len / 3, len.saturating_sub(200)] {
        let part = start..len.min(start + 200);
        let span = buffer.span(part.clone());
        assert!(part.is_empty() || (whole.start <= span.start && span.end <= whole.end));
        let mut seen = 0;
        for piece in buffer.pieces(part.clone()) {
            assert!(span.start <= piece.address && piece.address + piece.len <= span.end);
            seen += piece.len;
        }
        assert_eq!(seen, part.len());
    }
    true
}
