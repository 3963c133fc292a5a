//! The mappings of this process.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// The whole mappings in which `span` lies, if all are private, anonymous and writable. The pages
/// of any other kind can be replaced through a file, or by another process.
pub(crate) fn anonymous_mappings(span: &Range<usize>) -> Option<Range<usize>> {
    let lines = BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n');
    find(lines.map_while(Result::ok), span)
}

fn find(lines: impl Iterator<Item = Vec<u8>>, span: &Range<usize>) -> Option<Range<usize>> {
    let mut found = span.start..span.start;
    for line in lines {
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split([' ', '-']);
        let mut address = || usize::from_str_radix(fields.next()?, 16).ok();
        let (start, end) = (address()?, address()?);
        if end <= found.end {
            continue;
        }
        let mut fields = line.split(' ').skip(1);
        let (rights, device, inode) = (fields.next()?, fields.nth(1)?, fields.next()?);
        if start > found.end || !matches!((rights, device, inode), ("rw-p" | "rwxp", "00:00", "0"))
        {
            return None;
        }
        found = found.start.min(start)..end;
        if end >= span.end {
            return Some(found);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_anonymous_writable_mappings_with_no_hole_are_found() {
        let maps = "1000-2000 rw-p 00003000 fe:00 77    /bin/a b\n\
                    2000-4000 rw-p 00000000 00:00 0 \n\
                    4000-6000 rw-p 00000000 00:00 0     [heap]\n\
                    7000-8000 rw-p 00000000 00:00 0 \n\
                    8000-9000 r--p 00000000 00:00 0 \n\
                    9000-a000 rw-s 00000000 00:01 0     /SYSV00000000 (deleted)";
        let find = |span| find(maps.lines().map(Vec::from), &span);
        assert_eq!(find(0x2800..0x4000), Some(0x2000..0x4000));
        assert_eq!(find(0x3000..0x4001), Some(0x2000..0x6000));
        for span in [0x1fff..0x3000, 0x5000..0x7800, 0x7000..0x8001, 0x9000..0x9001, 0xa000..0xb000]
        {
            assert_eq!(find(span), None);
        }
    }
}
