//! The credentials for NATS. Files are read again for each connection, so that renewed credentials take effect.

use std::path::{Path, PathBuf};

use async_nats::Auth;
use nkeys::KeyPair;
use secrecy::{ExposeSecret, SecretString};

use super::{settings::ConnectError, urls::UserInfo};
use crate::content::text::decode;

#[derive(Clone, Debug, clap::Args)]
pub struct Credentials {
    /// A credentials file, with a user JWT and its seed
    #[arg(long, env = "DECOCAST_NATS_CREDS", global = true, value_name = "PATH")]
    nats_creds: Option<PathBuf>,
    /// An NKey seed
    #[arg(long, env = "DECOCAST_NATS_NKEY", hide_env_values = true, global = true, value_name = "SEED")]
    nats_nkey: Option<SecretString>,
    /// A file that holds the NKey seed
    #[arg(long, env = "DECOCAST_NATS_NKEY_FILE", global = true, value_name = "PATH")]
    nats_nkey_file: Option<PathBuf>,
    /// A user name
    #[arg(long, env = "DECOCAST_NATS_USER", global = true, value_name = "NAME")]
    nats_user: Option<String>,
    /// The user's password
    #[arg(long, env = "DECOCAST_NATS_PASSWORD", hide_env_values = true, global = true, value_name = "PASSWORD")]
    nats_password: Option<SecretString>,
    /// A file that holds the password
    #[arg(long, env = "DECOCAST_NATS_PASSWORD_FILE", global = true, value_name = "PATH")]
    nats_password_file: Option<PathBuf>,
    /// A token
    #[arg(long, env = "DECOCAST_NATS_TOKEN", hide_env_values = true, global = true, value_name = "TOKEN")]
    nats_token: Option<SecretString>,
    /// A file that holds the token
    #[arg(long, env = "DECOCAST_NATS_TOKEN_FILE", global = true, value_name = "PATH")]
    nats_token_file: Option<PathBuf>,
}

impl Credentials {
    /// The answer to a server's `nonce`. The flags win over what a URL holds. This function blocks while it reads
    /// files.
    pub(in crate::nats) fn answer(&self, in_url: Option<&UserInfo>, nonce: &[u8]) -> Result<Auth, ConnectError> {
        let mut auth = Auth::new();
        match in_url {
            Some(UserInfo::Token(token)) => auth.token = Some(token.clone()),
            Some(UserInfo::Password { user, password }) => {
                (auth.username, auth.password) = (Some(user.clone()), Some(password.clone()));
            }
            None => {}
        }
        if let Some(seed) = secret(&self.nats_nkey, &self.nats_nkey_file)? {
            let bad = || ConnectError::Settings("--nats-nkey or --nats-nkey-file does not give an NKey seed".into());
            let (public_key, signature) = sign(seed.trim(), nonce).ok_or_else(bad)?;
            (auth.nkey, auth.signature) = (Some(public_key), Some(signature));
        }
        if let Some(path) = &self.nats_creds {
            let bad = || ConnectError::Settings(format!("{} is not a NATS credentials file", path.display()));
            let text = read(path)?;
            let (jwt, seed) = jwt_and_seed(&text).ok_or_else(bad)?;
            (auth.jwt, auth.signature) = (Some(jwt.into()), Some(sign(seed, nonce).ok_or_else(bad)?.1));
        }
        auth.token = secret(&self.nats_token, &self.nats_token_file)?.or(auth.token);
        match (&self.nats_user, secret(&self.nats_password, &self.nats_password_file)?) {
            (Some(user), Some(password)) => (auth.username, auth.password) = (Some(user.clone()), Some(password)),
            (None, None) => {}
            _ => {
                return Err(ConnectError::Settings(
                    "--nats-user goes with --nats-password or --nats-password-file".into(),
                ));
            }
        }
        Ok(auth)
    }
}

/// The seed's public key, and its signature of `nonce`.
fn sign(seed: &str, nonce: &[u8]) -> Option<(String, Vec<u8>)> {
    let key = KeyPair::from_seed(seed).ok()?;
    Some((key.public_key(), key.sign(nonce).ok()?))
}

/// In a credentials file, the JWT and the seed each stand on one line between two lines of dashes. The library's parser
/// cannot be used, since it serves only a file that is read once.
fn jwt_and_seed(text: &str) -> Option<(&str, &str)> {
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    let is_rule = |line: &str| line.starts_with("---");
    let mut values = lines.windows(3).filter_map(|three| match *three {
        [above, value, below] if is_rule(above) && is_rule(below) && !value.is_empty() && !is_rule(value) => {
            Some(value)
        }
        _ => None,
    });
    Some((values.next()?, values.next_back()?))
}

fn secret(value: &Option<SecretString>, file: &Option<PathBuf>) -> Result<Option<String>, ConnectError> {
    Ok(match file {
        Some(path) => Some(read(path)?.trim_end_matches(['\r', '\n']).to_owned()),
        None => value.as_ref().map(|value| value.expose_secret().to_owned()),
    })
}

pub(in crate::nats) fn read(path: &Path) -> Result<String, ConnectError> {
    let failed = |cause: String| ConnectError::Settings(format!("cannot read {}: {cause}", path.display()));
    let bytes = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    Ok(decode(&bytes).map_err(|flaw| failed(flaw.to_string()))?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credentials_file_is_read_with_its_notice_and_any_line_ends() {
        let file = "-----BEGIN NATS USER JWT-----\njwt\n------END NATS USER JWT------\n\n*** IMPORTANT ***\nKeep it.\n\n\
                    -----BEGIN USER NKEY SEED-----\nseed\n------END USER NKEY SEED------";
        assert_eq!(jwt_and_seed(file), Some(("jwt", "seed")));
        assert_eq!(jwt_and_seed(&file.replace('\n', "\r\n")), Some(("jwt", "seed")));
        assert_eq!(jwt_and_seed(&file[..file.len() - 40]), None);
    }
}
