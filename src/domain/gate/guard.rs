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

/// Whether a canary may request `path` from a pod. A path that could name another host is refused.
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

/// Says what is wrong with the host that a publisher has given, if anything. An empty `host` means that none was given.
pub fn check_host(host: &str) -> Result<(), String> {
    // The runtime answers 500 under a host that makes no URL, whatever its content, so a canary could tell nothing.
    let (name, port) = host.split_once(':').unwrap_or((host, "80"));
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_address = name.trim_end_matches('.').rsplit('.').next().is_some_and(is_number);
    let is_name = is_plain && (!is_address || name.parse::<std::net::Ipv4Addr>().is_ok());
    let is_port = is_number(port) && port.parse::<u16>().is_ok();
    match host.is_empty() || (is_name && is_port && host.len() <= LONGEST_HOST) {
        true => Ok(()),
        false => Err("the guard host is a host name in ASCII, with no scheme or path, like www.acme.example".into()),
    }
}
