//! A private certificate authority.

use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    #[expect(clippy::new_without_default, reason = "each call makes a different authority")]
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "testbed authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Writes `ca.crt`, `<name>.crt` and `<name>.key` into `folder`, and gives their paths.
    pub fn issue(&self, folder: &Path, name: &str, host: &str) -> [PathBuf; 3] {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        [
            ("ca.crt".into(), self.pem()),
            (format!("{name}.crt"), certificate.pem()),
            (format!("{name}.key"), key.serialize_pem()),
        ]
        .map(|(file, pem): (String, String)| {
            std::fs::write(folder.join(&file), pem).unwrap();
            folder.join(file)
        })
    }
}
