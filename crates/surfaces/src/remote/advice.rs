//! What to do about a connection to a gate that failed, going by what TLS or HTTP said of it.

/// Words in the cause, and the remedy. The first row that fits wins.
const REMEDIES: [(&[&str], &str); 5] = [
    (&["InvalidContentType"], "that port does not speak TLS; write http://, or check the port"),
    (
        &["invalid HTTP version"],
        "that port does not speak plain HTTP; write https://, or check the port",
    ),
    (
        &["not valid for name", "NotValidForName"],
        "use a name that is in the gate's certificate, or have this one added to it",
    ),
    (
        &["certificate expired", "not valid yet", "Expired", "NotValidYet"],
        "have the gate's certificate renewed, or check this machine's clock",
    ),
    (
        &["UnknownIssuer", "BadSignature", "CaUsedAsEndEntity"],
        "to trust a private authority, set SSL_CERT_FILE to its certificate",
    ),
];

pub fn advice(cause: &str) -> Option<&'static str> {
    let row = REMEDIES.iter().find(|(marks, _)| marks.iter().any(|mark| cause.contains(mark)));
    row.map(|(_, remedy)| *remedy)
}
