//! The certificate authority that sandboxes trust. Nothing outside a sandbox does.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lychgate_gate::{GateError, random, write_private};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_secs(86_400);
const HOSTS_CACHED_MAX: usize = 1_024;

pub struct Authority {
    kept: Kept,
    hosts: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

/// Kept between runs, so that a launch need not make a key.
#[derive(Serialize, Deserialize)]
struct Kept {
    certificate: String,
    key: String,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Authority {
    pub fn open(path: &Path) -> Result<Self, GateError> {
        let open = || -> Result<Kept, Failure> {
            if !path.exists() {
                let key = KeyPair::generate()?;
                let kept =
                    Kept { certificate: root().self_signed(&key)?.pem(), key: key.serialize_pem() };
                // Linked into place whole, so that two first runs agree on one.
                let fresh = path.with_extension(random::<4>().to_string());
                write_private(&fresh, &serde_json::to_vec(&kept)?)?;
                let _ = std::fs::hard_link(&fresh, path);
                std::fs::remove_file(fresh)?;
            }
            Ok(serde_json::from_slice(&std::fs::read(path)?)?)
        };
        Ok(Self {
            kept: open().map_err(|error| GateError::file(path, error))?,
            hosts: Mutex::default(),
        })
    }

    pub fn certificate(&self) -> &str {
        &self.kept.certificate
    }

    pub(super) fn serve_as(&self, host: &str) -> Result<Arc<ServerConfig>, Failure> {
        if let Some(config) = self.hosts.lock().get(host) {
            return Ok(config.clone());
        }
        let mut params = CertificateParams::new([host.trim_matches(['[', ']']).to_owned()])?;
        params.distinguished_name = named("Lychgate proxy");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        (params.not_before, params.not_after) =
            ((SystemTime::now() - DAY).into(), (SystemTime::now() + 45 * DAY).into());
        let key = KeyPair::generate()?;
        let certificate =
            params.signed_by(&key, &Issuer::new(root(), KeyPair::from_pem(&self.kept.key)?))?;

        let builder = ServerConfig::builder_with_provider(super::upstream::crypto())
            .with_safe_default_protocol_versions()?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut config =
            builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key)?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        let mut hosts = self.hosts.lock();
        if hosts.len() >= HOSTS_CACHED_MAX {
            hosts.clear();
        }
        Ok(hosts.entry(host.into()).or_insert(config.into()).clone())
    }
}

fn root() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = named("Lychgate sandbox authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn named(name: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    subject
}
