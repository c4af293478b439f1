//! URLs, addresses, paths and patterns. The input's first line says which, and each other is a field.

mod path;
mod pattern;
mod remote;
mod web;

pub fn check(input: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(input) else { return false };
    match Vec::from_iter(text.split_terminator('\n'))[..] {
        ["request", uri, host, ref route @ ..] => web::request(uri, host, route),
        ["site", text] => web::site(text),
        ["address", text] => web::address(text),
        ["remote", url] => remote::check(url),
        ["path", path, ref links @ ..] => path::check(path, links),
        ["pattern", pattern, value] => pattern::check(pattern, value),
        _ => false,
    }
}
