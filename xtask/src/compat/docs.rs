//! Finding the examples in the release's docs.

use std::{collections::BTreeSet, fs, path::Path};

/// The contents of each block of a Markdown page that is fenced as `language`.
pub fn fenced<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The first block of the page at `path` that is fenced as `language`.
pub fn first_block(tree: &Path, path: &str, language: &str) -> String {
    fenced(&fs::read_to_string(tree.join(path)).unwrap(), language).next().unwrap().into()
}

/// What follows `decocast` in each command of the README and the docs, in a shell block or in running text.
pub fn commands(tree: &Path) -> BTreeSet<String> {
    let pages = fs::read_dir(tree.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut commands = BTreeSet::new();
    for path in pages.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([tree.join("README.md")]) {
        let page = fs::read_to_string(path).unwrap();
        let in_blocks = fenced(&page, "sh").flat_map(str::lines).filter_map(|line| line.split(" #").next());
        let in_text = page.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
        let found = in_blocks.chain(in_text).filter_map(|code| code.strip_prefix("decocast "));
        commands.extend(found.map(|words| words.split_whitespace().collect::<Vec<_>>().join(" ")));
    }
    commands
}
