//! How strictly an event's content is checked.

const MOST_PATHS: usize = 10;
const LONGEST_PATH: usize = 512;
const LONGEST_HOST: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Guard {
    Off,
    Warn,
    Refuse,
    Auto,
    Canary,
}

/// Whether a canary may ask a pod for this. It can name no other host.
pub fn is_page_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.len() <= LONGEST_PATH
        && !path.chars().any(|c| c == '\\' || crate::domain::text::is_unprintable(c))
}

/// Says what is wrong with the paths that a publisher has given, if anything.
pub fn check_paths(paths: &[String]) -> Result<(), String> {
    if paths.len() > MOST_PATHS {
        return Err(format!("there are more than {MOST_PATHS} guard paths"));
    }
    match paths.iter().all(|path| is_page_path(path)) {
        true => Ok(()),
        false => Err(format!("a guard path starts with one / and has at most {LONGEST_PATH} bytes, like /sale")),
    }
}

/// Says what is wrong with the host that a publisher has given, if anything. An empty host is none.
pub fn check_host(host: &str) -> Result<(), String> {
    let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte));
    match is_plain && host.len() <= LONGEST_HOST {
        true => Ok(()),
        false => Err("the guard host is a host name in ASCII, with no scheme or path, like www.acme.example".into()),
    }
}
