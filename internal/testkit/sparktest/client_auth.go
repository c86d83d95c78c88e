package sparktest

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	saslNonce = regexp.MustCompile(`nonce="([^"]+)"`)
	fullLine  = regexp.MustCompile(`.{76}`)
)

// SASL authenticates with DIGEST-MD5. Without encryption, qop is "auth".
func (c *Client) SASL(app, secret, qop string) error {
	challenge, err := c.Call(Encode(byte(0xEA), app, ""))
	if err != nil {
		return err
	}
	const user, cnonce = "c3BhcmtTYXNsVXNlcg==", "client,nonce"
	nonce := saslNonce.FindSubmatch(challenge)[1]
	password := strings.TrimSuffix(fullLine.ReplaceAllString(base64.StdEncoding.EncodeToString([]byte(secret)), "$0\n"), "\n")
	sum := func(format string, args ...any) [md5.Size]byte { return md5.Sum(fmt.Appendf(nil, format, args...)) }
	a1 := sum("%s:%s:%s", sum("%s:default:%s", user, password), nonce, cnonce)
	digest := func(method string) [md5.Size]byte {
		return sum("%x:%s:00000001:%s:%s:%x", a1, nonce, cnonce, qop, sum("%s:null/default", method))
	}
	proof, err := c.Call(Encode(byte(0xEA), app, fmt.Sprintf(
		`charset=utf-8,username=%q,realm="default",nonce=%q,nc=00000001,cnonce=%q,digest-uri="null/default",response=%x,qop=%s`,
		user, nonce, cnonce, digest("AUTHENTICATE"), qop)))
	if err != nil {
		return err
	}
	if string(proof) != fmt.Sprintf("rspauth=%x", digest("")) {
		return fmt.Errorf("the service's proof %q is wrong", proof)
	}
	return nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func expand(secret, salt []byte, info string) []byte {
	return must(hkdf.Key(sha256.New, secret, salt, info, 16))
}

// AES authenticates with version 1 or 2 of the AES engine, and encrypts what
// follows. Version 0 leaves the connection as it is.
func (c *Client) AES(app, secret string, version int) error {
	gcm := func(salt []byte, context string) cipher.AEAD {
		return must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(expand([]byte(secret), salt, context)))))
	}
	private, salt := must(ecdh.X25519().GenerateKey(rand.Reader)), rand.Text()[:16]
	sealed := gcm([]byte(salt), app+salt).Seal(nil, nil, private.PublicKey().Bytes(), []byte(app+salt))
	challenge := Encode(byte(0xFB), app, salt, string(sealed))
	response, err := c.Call(challenge)
	if err != nil || version == 0 {
		return err
	}
	theirSalt, theirSealed := response[9+len(app):][:16], response[len(response)-60:]
	context := app + string(theirSalt) + string(challenge)
	public, err := gcm(theirSalt, context).Open(nil, nil, theirSealed, []byte(context))
	if err != nil {
		return err
	}
	shared, transcript := must(private.ECDH(must(ecdh.X25519().NewPublicKey(public)))), slices.Concat(challenge, response)
	block := must(aes.NewCipher(map[int][]byte{1: shared, 2: expand(shared, transcript, "derivedKey")}[version]))
	c.encrypt(cipher.NewCTR(block, expand(shared, transcript, "inputIv")), cipher.NewCTR(block, expand(shared, transcript, "outputIv")))
	return nil
}
