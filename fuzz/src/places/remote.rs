//! A git remote is no option and holds no password, and its spellings share one place.

use std::path::{Component, Path};

use lychgate_surfaces::git::{Address, split_login};

pub fn check(url: &str) -> bool {
    let (plain, login) = split_login(url);
    assert_eq!(split_login(&plain), (plain.clone(), None), "part of a login is left");
    assert!(login.is_none() || plain != url);

    let Ok(address) = Address::parse(url) else { return false };
    assert!(!url.starts_with('-') && !url.contains(char::is_control));
    let place = |url: String| Address::parse(&url).map(|address| address.place());
    match &address {
        Address::Web(site) => {
            assert!(plain == url && !site.host.contains('*'));
            assert_eq!(place(site.to_string()), Ok(address.place()));
            if (site.scheme.as_str(), site.port) == ("https", 443) && !site.host.starts_with('-') {
                let path = site.path.strip_prefix('/').unwrap_or_default();
                assert_eq!(
                    place(format!("ssh://git@{}:22/{path}", site.host)),
                    Ok(address.place())
                );
            }
        }
        Address::Ssh { host, path, .. } => {
            assert!(!host.is_empty() && !host.starts_with('-') && !host.contains('@'));
            if path.ends_with(char::is_alphanumeric) && !path.ends_with(".git") {
                assert_eq!(place(format!("{url}.git/")), Ok(address.place()));
            }
        }
        Address::Local(_) => {
            let path = address.path(Path::new("/work/app")).unwrap();
            assert!(path.is_absolute() && path.components().all(|it| it != Component::ParentDir));
        }
    }
    true
}
