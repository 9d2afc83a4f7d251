//! Content that no site should have: valid JSON that takes far more to look into than its size suggests.

fn joined(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

pub fn tiny_blocks(count: usize) -> String {
    format!("{{{}}}", joined(count, |n| format!(r#""{n:x}":{{}}"#)))
}

pub fn pages(count: usize) -> String {
    format!("{{{}}}", joined(count, |n| format!(r#""{n:x}":{{"path":"/{n:x}"}}"#)))
}

/// One block, whose id has `id_bytes` bytes, with references to blocks that are not there.
pub fn dangling(id_bytes: usize, references: usize) -> String {
    let id = "é".repeat(id_bytes / 2) + &"x".repeat(id_bytes % 2);
    format!(r#"{{"{id}":[{}]}}"#, joined(references, |n| format!(r#"{{"__resolveType":"{n:x}"}}"#)))
}

/// A block for each of these lengths, which is a list of so many numbers.
pub fn lists(lengths: &[usize]) -> String {
    format!("{{{}}}", joined(lengths.len(), |n| format!(r#""{n}":[{}0]"#, "0,".repeat(lengths[n] - 1))))
}

/// For each limit, content that is `beyond` it by so much, and the words that name the limit.
pub fn at_each_limit(beyond: usize) -> [(String, &'static str); 6] {
    let values = [[99_999; 24].as_slice(), &[99_999 + beyond]].concat();
    [
        (tiny_blocks(200_000 + beyond), "more than 200000 blocks"),
        (lists(&[200_000 + beyond]), "more than 200000 members"),
        (lists(&values), "more than 2500000 values"),
        (dangling(1024 + beyond, 1), "longer than 1024 bytes"),
        (pages(10_000 + beyond), "more than 10000 pages"),
        (dangling(1, 100_000 + beyond), "more than 100000 references"),
    ]
}
