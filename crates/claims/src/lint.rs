//! What a ratifier should know of a map that is valid.

use crate::english::Class;
use crate::phrase::Meaning;
use crate::{Claims, Route, RouteId, checked, sentence, word};

impl Claims {
    pub fn warnings(&self) -> Vec<String> {
        let mut all = Vec::new();
        for (at, route) in self.map.routes.iter().enumerate() {
            let found = self.overlaps(at, route).chain(self.crossings(Some(at)));
            all.extend(found.map(|warning| format!("route `{}`: {warning}", route.id)));
        }
        all.extend(
            self.crossings(None).into_iter().map(|warning| format!("the fallback: {warning}")),
        );
        all
    }

    /// Its questions whose words fit another route as well.
    fn overlaps(&self, at: RouteId, route: &Route) -> impl Iterator<Item = String> {
        route.questions.iter().filter_map(move |question| {
            let words = word::read(question);
            let is_clear =
                self.route(question) == Some(at) && self.router.closest(&words, None) == Some(at);
            let other = self.get(self.router.closest(&words, Some(at)).filter(|_| !is_clear));
            let other = other
                .map(|other| format!("route `{}`", other.id))
                .or_else(|| self.route(question).is_none().then(|| "other routes".into()))?;
            Some(format!("\"{question}\" overlaps with {other}"))
        })
    }

    fn crossings(&self, route: Option<RouteId>) -> Vec<String> {
        let (mut all, rank) =
            (Vec::new(), self.get(route).and_then(|route| self.map.rank(&route.tier)));
        for sentence in sentence::read(self.answer(route)) {
            if sentence.words.iter().all(|word| word.is(Class::YES) || word.text == "no") {
                all.push("its answer has a bare yes or no, which would be said however the question is put".into());
            }
            for found in self.phrases.find(&sentence).iter().filter(|found| found.agrees) {
                all.extend(match found.meaning {
                    Meaning::Boundary(of, _) if Some(of) != route => None,

                    meaning => checked::fault_of(self, rank, meaning)
                        .map(|fault| format!("its answer seems unsound: {fault}")),
                });
            }
        }
        if !self.map.deeds_in(self.answer(route)).is_empty() {
            all.push("its answer reports a deed, so it is withheld until that is done".into());
        }
        all.dedup();
        all
    }
}
