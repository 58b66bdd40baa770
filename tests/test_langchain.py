"""LangChain's own suite for vector stores, and what ours adds to it."""

import datetime

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_tests.integration_tests import VectorStoreIntegrationTests

import hashindex as hi
from hashindex.errors import InputError
from hashindex.langchain import HashIndexVectorStore

pytestmark = pytest.mark.usefixtures("skip_syncing")

EMBEDDING = DeterministicFakeEmbedding(size=8)
TEXTS = [f"note {number}" for number in range(60)]
METADATAS = [
    {
        "year": 2000 + number,
        "mixed": [7, "7", 7.0, None][number % 4],
        "tags": [f"t{number % 5}", "all"],
    }
    for number in range(60)
]


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, quick_path):
        return HashIndexVectorStore(self.get_embeddings(), quick_path / "index")


@pytest.fixture
def store(quick_path):
    options = {"path": quick_path / "index", "attributes": ["year"]}
    return HashIndexVectorStore.from_texts(TEXTS, EMBEDDING, METADATAS, ids=TEXTS, **options)


def test_scores_are_the_true_distances(store):
    vectors, query = np.array(EMBEDDING.embed_documents(TEXTS)), EMBEDDING.embed_query("what")
    cosines = vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)
    order = np.argsort(-cosines)[:5]
    documents, scores = zip(*store.similarity_search_with_score("what", 5), strict=True)
    assert list(documents) == [
        Document(TEXTS[n], id=TEXTS[n], metadata=METADATAS[n]) for n in order
    ]
    np.testing.assert_allclose(scores, 1 - cosines[order], atol=1e-5)
    relevances = [score for _, score in store.similarity_search_with_relevance_scores("what", 5)]
    np.testing.assert_allclose(relevances, cosines[order], atol=1e-5)
    varied = store.max_marginal_relevance_search("what", 5, lambda_mult=0)
    assert varied[0] == documents[0] and len(varied) == 5 and varied != list(documents)


@pytest.mark.parametrize(
    ("filter", "passes"),
    [
        ({"mixed": 7}, lambda n: n % 2 == 0),
        ({"mixed": ["7", None]}, lambda n: n % 2 == 1),
        ({"tags": "t3", "mixed": 7.0}, lambda n: n % 10 == 8),
        ({"unknown": 1}, lambda n: False),
        ({"tags": []}, lambda n: False),
        ({}, lambda n: True),
        ("year >= 2055", lambda n: n >= 55),
    ],
)
def test_filters(store, filter, passes):
    found = store.as_retriever(search_kwargs={"k": 99, "filter": filter}).invoke("what")
    assert {each.id for each in found} == {text for n, text in enumerate(TEXTS) if passes(n)}


def test_another_store_on_the_same_path_keeps_the_attributes(store):
    other = HashIndexVectorStore(EMBEDDING, store.index.path)
    day = datetime.date(2024, 3, 1)
    other.add_texts(["old", "new"], [{}, {"year": np.int64(3000), "day": day}], ids=["x", "x"])
    other.delete(filter={"tags": "all"})
    assert len(store.similarity_search("what", 99)) == 60
    store.refresh()
    expected = [Document("new", id="x", metadata={"year": 3000, "day": "2024-03-01"})]
    for filter in (None, "year = 3000", {"day": day}):
        assert store.similarity_search("what", filter=filter) == expected


def test_a_store_keeps_its_folder_when_the_working_one_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = HashIndexVectorStore.from_texts(TEXTS[:30], EMBEDDING, path="index")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    store.add_texts(TEXTS[30:])
    assert len(hi.open(tmp_path / "index")) == 60


def test_bad_input_is_named_and_changes_nothing(store, quick_path):
    hi.build_from_codes(["00ff"], quick_path / "hashes")
    for call, words in [
        (lambda: store.similarity_search("a", filter={"year": {"$gt": 1}}), "as text"),
        (lambda: store.add_documents([Document("a")], ids=["1", "2"]), "2 ids"),
        (lambda: store.add_texts(["a"], [{"year": "soon"}]), "year"),
        (lambda: store.delete(), "either ids or a filter"),
        (lambda: store.delete(filter={}), "every row"),
        (lambda: HashIndexVectorStore(EMBEDDING, quick_path / "hashes"), "without documents"),
        (lambda: HashIndexVectorStore(EMBEDDING, "x", attributes=["metadata"]), "another key"),
    ]:
        with pytest.raises(InputError, match=words):
            call()
    assert len(hi.open(store.index.path)) == 60
