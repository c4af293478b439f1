//! Finding the authorization server, and not being led astray on the way.

use serde_json::{Value, json};

use super::service::{ISSUER, RESOURCE, Service};
use super::{assert_fails, point_at, unratified, with_secrets};

#[test]
fn metadata_is_found_in_each_place_that_a_revision_allows() {
    const PROTECTED: &str = "/.well-known/oauth-protected-resource";
    let (project, _) = unratified("");
    for (resource, tenant, issuer) in [
        (Some(format!("{PROTECTED}/mcp")), "/t", format!("{ISSUER}/t")),
        (Some(PROTECTED.into()), "/t", "/.well-known/openid-configuration/t".into()),
        (Some(PROTECTED.into()), "/t", "/t/.well-known/openid-configuration".into()),
        (Some(PROTECTED.into()), "", "/.well-known/openid-configuration".into()),
        (None, "", ISSUER.into()),
    ] {
        let service = Service::at("127.0.0.1");
        let name = format!("{}{tenant}", service.origin);
        service.set(RESOURCE, "authorization_servers", json!([name]));
        service.set(ISSUER, "issuer", json!(name));
        let mut state = service.state();
        let [of_resource, of_issuer] = [RESOURCE, ISSUER].map(|at| state.documents.remove(at));
        state.documents.extend(resource.zip(of_resource));
        state.documents.extend([(issuer, json!("/moved")), ("/moved".into(), of_issuer.unwrap())]);
        (state.challenge, state.redirect) = ("Bearer".into(), vec![("iss", name)]);
        drop(state);
        point_at(&project, &format!("{}/mcp", service.origin), "");
        project.login(&["notes"]).unwrap();
        project.ok(&["ratify", "--yes"]);
    }
}

#[test]
fn scopes_come_from_the_config_then_the_challenge_then_the_metadata() {
    let (project, service) = unratified("");
    let assert_scopes = |expected: &str| {
        let said = project.login(&["notes"]).unwrap();
        assert!(said.contains(&format!("Scopes: {expected}\n")), "{said}");
    };
    service.set(RESOURCE, "scopes_supported", json!(["a", "b"]));
    assert_scopes("read");
    service.state().challenge =
        format!(r#"Bearer resource_metadata="{}{RESOURCE}""#, service.origin);
    assert_scopes("a b");
    service.set(ISSUER, "scopes_supported", json!(["a", "b", "c", "offline_access"]));
    assert_scopes("a b offline_access");
    point_at(&project, &format!("{}/mcp", service.origin), "oauth.scopes = ['c']");
    assert_scopes("c");
}

#[test]
fn metadata_that_is_not_to_be_trusted_stops_the_login_before_any_browser() {
    let (project, service) = unratified("");
    let (sound, other) = (service.state().documents.clone(), Service::at("127.0.0.1"));
    for (document, field, value, expected) in [
        (RESOURCE, "resource", json!(format!("{}/mcp", other.origin)), "error[login-resource]"),
        (RESOURCE, "resource", json!(format!("{}/m", service.origin)), "error[login-resource]"),
        (RESOURCE, "authorization_servers", json!([]), "names no authorization server"),
        (RESOURCE, "resource", Value::Null, "has no metadata"),
        (ISSUER, "issuer", json!(other.origin), "another issuer"),
        (ISSUER, "code_challenge_methods_supported", json!(["plain"]), "PKCE"),
        (ISSUER, "code_challenge_methods_supported", Value::Null, "PKCE"),
        (ISSUER, "authorization_endpoint", json!("file:///page"), "is not HTTPS"),
        (ISSUER, "token_endpoint", json!(other.origin.replace("http", "ws")), "is not HTTPS"),
        (ISSUER, "registration_endpoint", Value::Null, "oauth.client_id"),
    ] {
        service.set(document, field, value);
        assert_fails(project.login(&["notes"]), expected);
        service.state().documents = sound.clone();
    }
    assert!(!service.was_asked_for("/authorize") && other.state().requests.is_empty());
    service.set(RESOURCE, "resource", json!(service.origin));
    project.login(&["notes"]).unwrap();
}

#[test]
fn metadata_leads_to_a_private_address_only_if_the_target_names_it() {
    let (project, service) = unratified("");
    let (sound, private) = (service.state().documents.clone(), Service::at("127.0.0.2"));
    let at = |path: &str| json!(format!("{}{path}", private.origin));
    let assert_refused = || {
        assert_fails(project.login(&["notes"]), "private address");
        service.state().documents = sound.clone();
    };
    service.state().documents.insert(RESOURCE.into(), at(RESOURCE));
    assert_refused();
    for (field, path) in [("registration_endpoint", "/register"), ("token_endpoint", "/token")] {
        service.set(ISSUER, field, at(path));
        assert_refused();
    }
    service.set(RESOURCE, "authorization_servers", json!([private.origin]));
    assert_refused();
    assert_eq!(private.state().requests, []);

    service.set(RESOURCE, "authorization_servers", json!([private.origin]));
    point_at(&project, &format!("{}/mcp", service.origin), "addresses = ['127.0.0.2/32']");
    project.login(&["notes"]).unwrap();
}

#[test]
fn a_code_is_traded_only_if_it_came_from_the_expected_issuer() {
    let (project, service) = unratified("");
    let (own, refused) = (("iss", service.origin.clone()), ("error", "access_denied".to_owned()));
    let other = ("iss", format!("{}/", service.origin));
    for (redirect, is_promised, expected) in [
        (vec![other.clone()], true, "error[login-issuer]"),
        (vec![other.clone()], false, "error[login-issuer]"),
        (vec![other, refused.clone()], true, "error[login-issuer]"),
        (vec![own, refused], true, "access_denied"),
        (vec![], true, "error[login-issuer]"),
    ] {
        service.set(ISSUER, "authorization_response_iss_parameter_supported", json!(is_promised));
        service.state().redirect = redirect;
        assert_fails(project.login(&["notes"]), expected);
    }
    assert!(!service.was_asked_for("/token") && with_secrets(&project.home).is_empty());
    service.set(ISSUER, "authorization_response_iss_parameter_supported", json!(false));
    project.login(&["notes"]).unwrap();
}

#[test]
fn metadata_has_a_largest_size_and_few_redirects() {
    let (project, service) = unratified("");
    let (moved, issuer) = (|n| format!("/moved{n}"), service.state().documents[ISSUER].clone());
    service.state().documents.extend([
        (ISSUER.into(), moved(1).into()),
        (moved(1), moved(2).into()),
        (moved(2), moved(3).into()),
        (moved(3), issuer),
    ]);
    service.set(&moved(3), "padding", "x".repeat(1_040_000).into());
    project.login(&["notes"]).unwrap();
    service.set(&moved(3), "padding", "x".repeat(8 << 20).into());
    assert_fails(project.login(&["notes"]), "over 1 MiB");
    service.state().documents.extend([(moved(3), moved(4).into()), (moved(4), ISSUER.into())]);
    assert_fails(project.login(&["notes"]), "has no authorization server metadata");
    assert!(!service.was_asked_for(&moved(4)));
}
