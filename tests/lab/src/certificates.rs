//! The keys of one control plane.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Everything in PEM.
pub(crate) struct Certificates {
    pub authority: String,
    pub server: String,
    pub server_key: String,
    pub service_account_key: String,
    pub service_account_public_key: String,
}

impl Certificates {
    pub fn generate() -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority
            .distinguished_name
            .push(DnType::CommonName, "berth lab");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        // rustls does not accept an authority's own certificate from a server.
        let server_key = KeyPair::generate()?;
        let server =
            CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&server_key, &authority)?;

        let service_account_key = KeyPair::generate()?;
        Ok(Self {
            authority: authority.pem(),
            server: server.pem(),
            server_key: server_key.serialize_pem(),
            service_account_key: service_account_key.serialize_pem(),
            service_account_public_key: service_account_key.public_key_pem(),
        })
    }
}
