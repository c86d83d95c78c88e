package handshake

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/sparktest"
)

// The messages in this file were sent or accepted by Spark 4.1.2's client.

const secret = "test-secret"

func unhex(text string) []byte { return must(hex.DecodeString(text)) }

func saslStep(token string) []byte { return sparktest.Encode(byte(tagSASL), "app", token) }

const (
	recordedNonce    = "MjvQAq48OUkYt0IumMMoebAMvLaRXFIn0hxnKWM5"
	recordedResponse = `charset=utf-8,username="c3BhcmtTYXNsVXNlcg==",realm="default",nonce="` + recordedNonce + `",nc=00000001,` +
		`cnonce="wH5EGsGosbYPvg1M4FKfTiqazGuwi6NkCNyJtaP5",digest-uri="null/default",maxbuf=65536,` +
		`response=07f3160ae4b3749cc11f6692bdf01352,qop=auth`
)

func challenged(secret, nonce string) *Handshake {
	h := New([]byte(secret))
	h.App, h.nonce = "app", nonce
	return h
}

func TestSASL(t *testing.T) {
	h := New([]byte(secret))
	h.random = bytes.NewReader(must(base64.StdEncoding.DecodeString(recordedNonce)))
	challenge, err := h.Step(saslStep(""))
	if want := `nonce="` + recordedNonce + `",qop="auth",`; err != nil || h.Done || !strings.Contains(string(challenge), want) {
		t.Fatalf("challenge %q, error %v", challenge, err)
	}
	proof, err := h.Step(saslStep(recordedResponse))
	if string(proof) != "rspauth=cfaafc406d30ca1b6dc1e3819901b906" || !h.Done || h.App != "app" || h.Keys != nil {
		t.Fatalf("proof %q, error %v", proof, err)
	}
}

func TestSASLWithALineBreakInThePassword(t *testing.T) {
	h := challenged(strings.Repeat("0123456789abcdef", 4), "0123456789abcdef")
	proof, err := h.Step(saslStep(`cnonce="WGG+2aeSEYUnrefw8jOdrZXV8B79YXZ53MnIKQxd",response=da7b2ebc7c19ecfbd7ac8fd8895f7804,qop=auth`))
	if string(proof) != "rspauth=b69d0db4226b1759649ef0269eb4bc82" {
		t.Fatalf("proof %q, error %v", proof, err)
	}
}

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		h    *Handshake
		body []byte
		want string
	}{
		"wrong secret":        {challenged("other", recordedNonce), saslStep(recordedResponse), "secret"},
		"replay":              {challenged(secret, "another nonce"), saslStep(recordedResponse), "secret"},
		"3DES":                {challenged(secret, recordedNonce), saslStep(recordedResponse + "-conf"), "3DES"},
		"two protections":     {challenged(secret, recordedNonce), saslStep("qop=auth-conf," + recordedResponse), "malformed"},
		"change of app":       {challenged(secret, recordedNonce), sparktest.Encode(byte(tagSASL), "b", recordedResponse), "second"},
		"change of kind":      {challenged(secret, recordedNonce), engines[0].challenge, "second"},
		"AES, wrong secret":   {New([]byte("other")), engines[0].challenge, "secret"},
		"AES, cut short":      {New([]byte(secret)), engines[0].challenge[:50], "malformed"},
		"AES, another app":    {New([]byte(secret)), bytes.Replace(engines[0].challenge, []byte("app"), []byte("bpp"), 1), "secret"},
		"no secret is in use": {New(nil), saslStep(""), "no secret"},
	} {
		if _, err := c.h.Step(c.body); err == nil || !strings.Contains(err.Error(), c.want) || c.h.Done {
			t.Errorf("%s: got %v, want an error with %q", name, err, c.want)
		}
	}
}

// For versions 1 and 2: the handshake, and the start of the first frames in each direction.
var engines = []struct{ challenge, response, request, plainRequest, plainReply, reply []byte }{{
	unhex("fb000000036170700000001052fb804116c04f3646ad14a11ae911d20000003cd82970e9868d549527c8fc2fe988de9b" +
		"9edafcfb73a249de1262a92d8ec14ee1a64173cb8aecc3759bf91b6dfe51da182f0b7d9b6a039ada00dc42b3"),
	unhex("fb0000000361707000000010555555555555555555555555555555550000003c6666666666666666666666663bc1dc4d" +
		"121bbd6f4aefeb9cce94d24d9031fc940ad4fe5ab23bc5ffb52d3c9e23ee1c07f366f1de20d16be8c7ae9f03"),
	unhex("c170fffc87344644f2adfc1992754ecc81e2d0ea9b7bd69d"), unhex("000000000000004c0357cf03b21578e2d900000037020000"),
	unhex("00000000000000150457cf03b21578e2d900000000"), unhex("b26fbb0c7a1e615dc821b779c46b68d84e258ff58d"),
}, {
	unhex("fb0000000361707000000010c73528ef8da546aa5374a5b332251fa90000003ca5ad369611d5f0bb07790cb147ba5dab" +
		"648b42637374c5612134fab754cb943a95c374579d4c9b38bc6ae6e74ca2a363789fbaf33af0185aa84c9089"),
	unhex("fb0000000361707000000010555555555555555555555555555555550000003c66666666666666666666666661c3435d" +
		"64dbc8fe0fb4e87e17bd39f7fd230ede5850e5cdd0c6afa2d2938b6b6375286adafa7f8c0619544c8bba312f"),
	unhex("e9c40b3d44507ac703a13b025514cb95192a055318619292"), unhex("000000000000004c0379894af3510e51d900000037020000"),
	unhex("00000000000000150479894af3510e51d900000000"), unhex("4372d80a4d7b441a1e44aaf2a3f7bc742087dd166d"),
}}

func TestAES(t *testing.T) {
	for i, e := range engines {
		h := New([]byte(secret))
		h.random = bytes.NewReader(slices.Concat(
			unhex("0102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f20"),
			bytes.Repeat([]byte{0x55}, saltSize), bytes.Repeat([]byte{0x66}, nonceSize)))
		response, err := h.Step(e.challenge)
		if !bytes.Equal(response, e.response) || !h.Done || h.App != "app" {
			t.Fatalf("version %d: response %x, error %v", i+1, response, err)
		}
		in, out, err := h.Keys.Streams([8]byte(e.request))
		if err != nil {
			t.Fatal(err)
		}
		request, reply := slices.Clone(e.request), slices.Clone(e.plainReply)
		in.XORKeyStream(request, request)
		out.XORKeyStream(reply, reply)
		if !bytes.Equal(request, e.plainRequest) || !bytes.Equal(reply, e.reply) {
			t.Errorf("version %d: request %x, reply %x", i+1, request, reply)
		}
		if _, _, err := h.Keys.Streams([8]byte(e.plainRequest)); err == nil || !strings.Contains(err.Error(), "GCM") {
			t.Errorf("version %d: a length in the clear gave %v", i+1, err)
		}
	}
}

// FuzzStep checks that nothing gets in without the secret, which the seeds lack.
func FuzzStep(f *testing.F) {
	f.Add(saslStep(""), saslStep(recordedResponse))
	f.Add(engines[0].challenge, engines[1].challenge)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		h := New([]byte("another secret"))
		_, firstErr := h.Step(first)
		_, secondErr := h.Step(second)
		if h.Done || h.Keys != nil {
			t.Fatalf("let in, with the errors %v", errors.Join(firstErr, secondErr))
		}
	})
}
