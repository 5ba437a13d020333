//! Edits the `agents` of a fleet file as text, so that its comments and its layout stay as they are.

use serde_json::{Value, json};

use crate::yaml::parse_yaml;

/// The fleet file with `path` among its `agents`, or `None` if that cannot be done safely.
pub fn add_agent(fleet: &str, path: &str) -> Option<String> {
    let mut wanted: Value =
        parse_yaml(fleet).ok().filter(|file: &Value| file.is_object() || file.is_null())?;
    let mut agents = wanted["agents"].as_array().cloned().unwrap_or_default();
    if agents
        .iter()
        .any(|agent| agent["path"].as_str().is_some_and(|known| known.trim_start_matches("./") == path))
    {
        return Some(fleet.to_owned());
    }
    agents.push(json!({"path": path}));
    wanted["agents"] = agents.into();
    // YAML is too rich to edit by rule, so each likely edit is tried, and read back.
    additions(fleet, path).into_iter().find(|edited| parse_yaml(edited).as_ref() == Ok(&wanted))
}

/// The fleet file without the entry of `agents` at `index`, or `None` if that cannot be done safely.
pub fn remove_agent(fleet: &str, index: usize) -> Option<String> {
    let mut wanted: Value = parse_yaml(fleet).ok()?;
    wanted.get_mut("agents")?.as_array_mut().filter(|agents| index < agents.len())?.remove(index);
    removals(&List::of(fleet)?, index).into_iter().find(|edited| parse_yaml(edited).as_ref() == Ok(&wanted))
}

/// A fleet file, cut around its `agents`.
struct List<'a> {
    before: String,
    /// From the key to the last line of the last entry.
    lines: Vec<&'a str>,
    after: String,
}

impl<'a> List<'a> {
    fn of(fleet: &'a str) -> Option<Self> {
        let lines: Vec<_> = fleet.split_inclusive('\n').collect();
        let key = lines.iter().position(|line| line.trim_start_matches('\u{feff}').starts_with("agents:"))?;
        let below =
            lines[key + 1..].iter().take_while(|line| !is_content(line) || line.starts_with([' ', '-', ']']));
        let last =
            below.enumerate().filter(|(_, line)| is_content(line)).last().map_or(key, |(at, _)| key + 1 + at);
        Some(Self {
            before: lines[..key].concat(),
            lines: lines[key..=last].to_vec(),
            after: lines[last + 1..].concat(),
        })
    }

    /// What stands before the `-` of each entry.
    fn indent(&self) -> Option<&'a str> {
        self.lines
            .iter()
            .filter_map(|line| Some(line.split_once('-')?.0))
            .find(|indent| indent.trim().is_empty())
    }

    fn replaced_by(&self, lists: Vec<String>) -> Vec<String> {
        lists.into_iter().map(|list| format!("{}{list}{}", self.before, self.after)).collect()
    }
}

fn is_content(line: &str) -> bool {
    !matches!(line.trim_start().chars().next(), None | Some('#'))
}

fn removals(list: &List, index: usize) -> Vec<String> {
    let Some(indent) = list.indent() else {
        return list.replaced_by(removals_in_brackets(&list.lines.concat(), index));
    };
    let (dash, mut entries) = (format!("{indent}-"), 0);
    let kept = list.lines.iter().filter(|line| {
        entries += usize::from(line.starts_with(&dash));
        entries != index + 1 || !is_content(line)
    });
    let kept: String = kept.copied().collect();
    list.replaced_by(vec![kept.replacen("agents:", "agents: []", 1), kept])
}

fn removals_in_brackets(list: &str, index: usize) -> Vec<String> {
    let (mut depth, mut start) = (0usize, 0);
    let mut entries = list.char_indices().filter_map(|(at, c)| {
        match (c, depth) {
            ('{', 0) => (depth, start) = (1, at),
            ('{', _) => depth += 1,
            ('}', 1..) => depth -= 1,
            _ => {}
        }
        (c == '}' && depth == 0).then_some((start, at + 1))
    });
    let Some((start, end)) = entries.nth(index) else { return Vec::new() };
    let (head, tail) = (&list[..start], &list[end..]);
    vec![match tail.trim_start().strip_prefix(',') {
        Some(rest) => format!("{head}{}", rest.trim_start_matches(' ')),
        None => format!("{}{tail}", head.trim_end().trim_end_matches(',')),
    }]
}

fn additions(fleet: &str, path: &str) -> Vec<String> {
    let end = if fleet.contains("\r\n") { "\r\n" } else { "\n" };
    let fleet =
        if fleet.is_empty() || fleet.ends_with('\n') { fleet.to_owned() } else { format!("{fleet}{end}") };
    let Some(cut) = List::of(&fleet) else {
        return vec![format!("{fleet}agents:{end}  - path: {path}{end}")];
    };
    let (list, indent) = (cut.lines.concat(), cut.indent());
    let item = format!("{}- path: {path}{end}", indent.unwrap_or("  "));
    let mut lists = vec![format!("{list}{item}"), format!("{}{item}", list.replacen(" []", "", 1))];
    for (at, _) in list.rmatch_indices(']').take(8) {
        let (head, tail) = list.split_at(at);
        lists.extend([", ", " "].map(|gap| format!("{head}{gap}{{path: {path}}}{tail}")));
    }
    cut.replaced_by(lists)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_layout_keeps_its_comments() {
        for (before, after) in [
            ("# only a note", "# only a note\nagents:\n  - path: n\n"),
            ("agents: [] # none\nversion: 1\n", "agents: # none\n  - path: n\nversion: 1\n"),
            (
                "agents:\r\n- path: a # one\r\n\r\n# next\r\nx-a: 1\r\n",
                "agents:\r\n- path: a # one\r\n- path: n\r\n\r\n# next\r\nx-a: 1\r\n",
            ),
            (
                "agents:\n    - path: a\n# - path: b\n    - path: c\n      overrides: {}\n",
                "agents:\n    - path: a\n# - path: b\n    - path: c\n      overrides: {}\n    - path: n\n",
            ),
            ("agents: [{path: a}] # [x]\n", "agents: [{path: a}, {path: n}] # [x]\n"),
            ("agents: [{path: ./n}]", "agents: [{path: ./n}]"),
        ] {
            assert_eq!(super::add_agent(before, "n").as_deref(), Some(after));
        }
        assert_eq!(super::add_agent("{agents: []}", "n"), None);
    }

    #[test]
    fn a_removal_takes_one_entry_and_leaves_the_other_comments() {
        let block = "agents:\r\n- path: a # one\r\n  overrides:\r\n    tools:\r\n    - Bash\r\n# two\r\n- path: b\r\nx-a: 1";
        let flow = "agents: [{path: a, overrides: {name: c}}, {path: b}] # both\n";
        for (before, index, after) in [
            (block, 0, "agents:\r\n# two\r\n- path: b\r\nx-a: 1"),
            (block, 1, &block.replace("- path: b\r\n", "")),
            ("\u{feff}agents: # all\n  - path: a", 0, "\u{feff}agents: [] # all\n"),
            (flow, 0, "agents: [{path: b}] # both\n"),
            (flow, 1, "agents: [{path: a, overrides: {name: c}}] # both\n"),
            ("agents: [{path: a}]", 0, "agents: []"),
        ] {
            assert_eq!(super::remove_agent(before, index).as_deref(), Some(after));
        }
        assert_eq!(super::remove_agent("agents:\n- &a {path: a}\n- *a\n", 0), None);
        assert_eq!(super::remove_agent(block, 2), None);
    }
}
