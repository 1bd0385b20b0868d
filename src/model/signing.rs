//! CertificateSigningRequests.

use serde::Deserialize;

use super::{
    meta::{Metadata, Object},
    node::Condition,
};

pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct SigningRequest {
    pub metadata: Metadata,
    pub spec: SigningSpec,
    pub status: SigningStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SigningSpec {
    /// PEM, in base64.
    pub request: String,
    pub signer_name: String,
    pub expiration_seconds: Option<u32>,
    /// Who asked.
    pub username: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct SigningStatus {
    /// PEM, in base64.
    pub certificate: Option<String>,
    pub conditions: Vec<Condition>,
}

impl SigningRequest {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    /// `Failed` can follow `Approved`.
    pub fn rejection(&self) -> Option<&Condition> {
        self.condition("Denied").or(self.condition("Failed"))
    }

    pub fn is_pending(&self) -> bool {
        self.status.certificate.is_none() && self.rejection().is_none()
    }
}

impl Object for SigningRequest {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}
