//! What a reader would see of a draft.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

const REASONING: [&str; 6] =
    ["think", "thinking", "thought", "reasoning", "reflection", "scratchpad"];
/// These change how text looks, and cannot hide any.
const INLINE_TAGS: [&str; 8] = ["b", "strong", "i", "em", "u", "mark", "code", "span"];
const BREAKING_TAGS: [&str; 5] = ["br", "p", "ul", "ol", "li"];

/// A paragraph, heading, list item or table row.
pub struct Block {
    pub text: String,
    pub heading: Option<usize>,
}

/// The draft less its reasoning blocks. One that is never closed runs to the end, and one that was
/// never opened from the start.
pub fn without_reasoning(draft: &str) -> String {
    let (mut kept, mut depth, mut from) = (String::new(), 0_usize, 0);
    for (at, _) in draft.match_indices('<') {
        let Some((closes, length)) = draft.get(at + 1..).and_then(reasoning_tag) else { continue };
        match (closes, depth) {
            (false, 0) => kept += draft.get(from..at).unwrap_or_default(),
            (true, 0) => kept.clear(),
            _ => {}
        }
        depth = if closes { depth.saturating_sub(1) } else { depth + 1 };
        from = at + 1 + length;
    }
    kept += draft.get(from..).filter(|_| depth == 0).unwrap_or_default();
    kept.trim().into()
}

/// The text with its markup taken out, and whether any of that could hide text from a reader, or
/// show what is not text.
pub fn blocks(text: &str) -> (Vec<Block>, bool) {
    let (mut all, mut line, mut hides) = (Vec::new(), String::new(), text.contains(reorders));
    let (mut links, mut is_struck) = (Vec::new(), false);
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let parser = Parser::new_ext(text, options);
    hides |= parser.reference_definitions().iter().next().is_some();
    for event in parser {
        let mut heading = None;
        if let Some(begins) = strikes(&event) {
            (is_struck, hides) = (begins, true);
            continue;
        }
        match event {
            Event::Text(_) | Event::Code(_) if is_struck => {}
            Event::Text(text) | Event::Code(text) => {
                hides |= text.contains(reorders);
                line += &text;
                continue;
            }
            Event::InlineHtml(html) | Event::Html(html) => {
                hides |= add_html(&html, &mut line).is_none()
            }
            Event::SoftBreak | Event::HardBreak => line += "\n",
            Event::End(TagEnd::TableCell) => line += " | ",
            Event::Start(Tag::Image { .. }) | Event::TaskListMarker(_) => hides = true,
            Event::Start(Tag::CodeBlock(_)) => hides = true,
            Event::Start(Tag::Link { dest_url, title, .. }) => {
                hides |= !title.is_empty();
                links.push(dest_url);
            }
            Event::End(TagEnd::Link | TagEnd::Emphasis | TagEnd::Strong)
            | Event::Start(Tag::Emphasis | Tag::Strong | Tag::TableCell) => {}
            other => {
                if let Event::End(TagEnd::Heading(level)) = other {
                    heading = Some(level as usize);
                }
                // Where a link leads is said too, but cannot qualify the words around it.
                let texts = [std::mem::take(&mut line)]
                    .into_iter()
                    .chain(links.drain(..).map(String::from));
                let texts = texts.filter(|text| !text.trim().is_empty());
                all.extend(texts.map(|text| Block { text, heading: heading.take() }));
            }
        }
    }
    (all, hides)
}

/// Whether it begins or ends text that is struck out, if it does either.
fn strikes(event: &Event<'_>) -> Option<bool> {
    match event {
        Event::Start(Tag::Strikethrough) => Some(true),
        Event::End(TagEnd::Strikethrough) => Some(false),
        Event::InlineHtml(tag) => {
            let name = tag.trim_matches(['<', '/', '>']).to_ascii_lowercase();
            matches!(&*name, "s" | "del" | "strike").then(|| !tag.starts_with("</"))
        }
        _ => None,
    }
}

/// Whether it closes a block, and its length after the `<`.
fn reasoning_tag(rest: &str) -> Option<(bool, usize)> {
    let name = rest.strip_prefix('/').unwrap_or(rest);
    let is_named = |tag: &&str| {
        name.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag))
            && name.as_bytes().get(tag.len()) == Some(&b'>')
    };
    let tag = REASONING.into_iter().find(is_named)?;
    Some((name.len() < rest.len(), rest.len() - name.len() + tag.len() + 1))
}

/// `None` at an entity, or a tag that is not harmless.
fn add_html(html: &str, line: &mut String) -> Option<()> {
    let mut parts = html.split('<');
    *line += parts.next()?;
    for part in parts {
        let (tag, text) = part.split_once('>')?;
        let name = tag.trim_matches(['/', ' ']).to_ascii_lowercase();
        *line += if INLINE_TAGS.contains(&&*name) {
            ""
        } else {
            BREAKING_TAGS.contains(&&*name).then_some("\n")?
        };
        *line += text;
    }
    (!html.contains('&')).then_some(())
}

/// Whether it changes the order in which text is drawn, draws over it, or carries hidden text.
fn reorders(c: char) -> bool {
    (c.is_control() && !c.is_whitespace())
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{334}'..='\u{338}' | '\u{e0000}'..='\u{e01ef}')
}
