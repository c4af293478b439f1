//! Why there is no token. None of these holds a secret, since agents and logs see some of them.

use lychgate_core::Visible;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum LoginError {
    /// The remedy is in the message, which is all that an agent or a log gets.
    #[error("{cause}; a person must run `lychgate login {arguments}`")]
    #[diagnostic(code("login-needed"))]
    Needed { cause: String, arguments: String },

    #[error("its login cannot be renewed just now: {0}")]
    #[diagnostic(code("login-renewal"), help("try again later"))]
    Renewal(String),

    #[error("`{}` is not HTTPS", Visible(.0))]
    #[diagnostic(
        code("login-insecure"),
        help("plain HTTP is only for a server on this machine, logging in on this machine")
    )]
    Insecure(String),

    #[error("`{url}` cannot be reached: {cause}")]
    #[diagnostic(
        code("login-unreachable"),
        help("if it is rightly at a private address, add that to the target's `addresses`")
    )]
    Unreachable { url: String, cause: String },

    #[error("it does not offer OAuth as MCP describes it: {}", Visible(.0))]
    #[diagnostic(code("login-metadata"), help("check the target's `url`, or tell its operator"))]
    Metadata(String),

    #[error("its metadata asks for a token for another resource, `{}`", Visible(.0))]
    #[diagnostic(code("login-resource"), help("if that is the server you mean, make it the `url`"))]
    OtherResource(String),

    #[error("its authorization server does not register clients by itself")]
    #[diagnostic(
        code("login-client"),
        help("register one there, and set the target's `oauth.client_id` and `oauth.port`")
    )]
    NoClient,

    #[error("the client belongs to `{}`, but the server now names `{}`", Visible(.0), Visible(.1))]
    #[diagnostic(
        code("login-issuer-changed"),
        help("if you expected that, run `lychgate logout` for the target first")
    )]
    IssuerChanged(String, String),

    #[error("the redirect does not come from `{}`", Visible(.0))]
    #[diagnostic(code("login-issuer"), help("another server answered in its place; do not retry"))]
    OtherIssuer(String),

    #[error("the authorization server refused {step}: {}", Visible(.said))]
    #[diagnostic(code("login-refused"))]
    Refused { step: &'static str, code: String, said: String },

    #[error("the authorization server gave no bearer token")]
    #[diagnostic(code("login-token"))]
    NoToken,

    #[error("cannot listen for the redirect on port {0}: {1}")]
    #[diagnostic(code("listen"), help("free that port, or change the target's `oauth.port`"))]
    Listen(u16, std::io::Error),

    #[error("{0}: {1}")]
    #[diagnostic(code("file"))]
    File(std::path::PathBuf, std::io::Error),
}
