//! The list of servers, and the credentials that its URLs may hold. No error quotes a URL, since that could show a
//! password.

use async_nats::ServerAddr;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::nats) enum UserInfo {
    Token(String),
    Password { user: String, password: String },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(in crate::nats) enum BadUrls {
    #[error("--nats or NATS_URL is not a list of URLs like nats://host:4222")]
    Malformed,
    #[error(
        "a password or token in --nats or NATS_URL has a character that ends it early: write / as %2F, ? as %3F, \
         # as %23 and a comma as %2C, or use --nats-password-file or --nats-token-file"
    )]
    Unescaped,
}

/// Gives the servers without their credentials, and the last credentials among them.
pub(in crate::nats) fn parse(list: &str) -> Result<(Vec<ServerAddr>, Option<UserInfo>), BadUrls> {
    let (mut servers, mut user_info) = (Vec::new(), None);
    let entries: Vec<&str> = list.split(',').map(str::trim).collect();
    for (index, entry) in entries.iter().enumerate() {
        // A URL with an unescaped password can still parse, with a part of the password as its host or port.
        let after_scheme = entry.split_once("://").map_or(*entry, |(_, rest)| rest);
        if after_scheme.rsplit_once('@').is_some_and(|(secret, _)| secret.contains(['/', '?', '#'])) {
            return Err(BadUrls::Unescaped);
        }
        let Some((server, found)) = parse_one(entry) else {
            let is_cut_at_a_comma = !entry.contains('@') && entries[index + 1..].iter().any(|rest| rest.contains('@'));
            return Err(if is_cut_at_a_comma { BadUrls::Unescaped } else { BadUrls::Malformed });
        };
        servers.push(server);
        user_info = found.or(user_info);
    }
    Ok((servers, user_info))
}

fn parse_one(text: &str) -> Option<(ServerAddr, Option<UserInfo>)> {
    let mut url = text.parse::<ServerAddr>().ok()?.into_inner();
    let plain = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
    let user_info = match (url.username(), url.password()) {
        ("", None) => None,
        (token, None) => Some(UserInfo::Token(plain(token))),
        (user, Some(password)) => Some(UserInfo::Password { user: plain(user), password: plain(password) }),
    };
    url.host_str().filter(|host| !host.is_empty())?;
    url.set_password(None).and_then(|()| url.set_username("")).ok()?;
    Some((ServerAddr::from_url(url).ok()?, user_info))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_that_breaks_its_url_is_named_as_the_cause() {
        for list in ["nats://u:a/b@h", "nats://u:12/b@h:4222", "u:a#b@h", "nats://to?ken@h", "nats://u:a,b@h"] {
            assert_eq!(parse(list).unwrap_err(), BadUrls::Unescaped, "{list}");
        }
        assert_eq!(parse("nats://u:p@:x").unwrap_err(), BadUrls::Malformed);
        let (servers, user_info) = parse("a, wss://u:p%2F@w@b/nats").unwrap();
        assert_eq!(servers.iter().map(ServerAddr::as_url_str).collect::<Vec<_>>(), ["nats://a", "wss://b/nats"]);
        assert_eq!(user_info, Some(UserInfo::Password { user: "u".into(), password: "p/@w".into() }));
    }
}
